# Made-up inputs, with what impute 1.72 and limma 3.54 give for them. Rows are probes.
# Run in this folder: Rscript impute_quantile.R
set.seed(1)
save_table <- function(x, name) write.table(
  signif(x, 10), gzfile(paste0(name, ".tsv.gz")), sep = "\t", row.names = FALSE, col.names = FALSE
)

probes <- 700
samples <- 14
x <- plogis(rnorm(probes, 0, 2) + matrix(rnorm(probes * samples, 0, 0.6), probes))
x <- round(x, 6)
x[runif(length(x)) < 0.08] <- NA
x[1, 1:8] <- x[2, 3:14] <- x[3, ] <- NA # over half missing
x[4, ] <- c(rep(NA, 7), 1:7 / 10) # exactly half
x[11:25, ] <- 5 + round(runif(15 * samples), 6) # a cluster in which no probe has sample 2
x[11:25, 2] <- NA
save_table(x, "impute_input")
save_table(impute::impute.knn(x, maxp = probes)$data, "impute_k10")
save_table(impute::impute.knn(x, k = 3, maxp = probes)$data, "impute_k3")

y <- matrix(round(rexp(120 * 7, rep(1:7, each = 120)), 2), 120) # with many ties
y[, 1:4][runif(480) < 0.15] <- NA
save_table(y, "quantile_input")
save_table(limma::normalizeQuantiles(y), "quantile_output")
