"""The methods: fitting, scoring, saving and loading."""
