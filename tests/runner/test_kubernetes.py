"""A real API server and the real Dask operator, in a network namespace of their own.

There is no kubelet, so `node` runs the commands of the operator's pods as plain processes.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from rmo_dask.runner.job import load_job
from rmo_dask.runner.run import run_job
from rmo_dask.runtime.errors import InputError, SetupError
from rmo_dask.steps.train import train
from tests.conftest import unavailable
from tests.runner.conftest import PROGRAMS, in_child, running

JOB = """
[variables]
wait = 300

[cluster]
kind = "kubernetes"
image = "rmo-dask"
workers = 1
wait = "${wait}"
options.scheduler_service_type = "LoadBalancer"

[[step]]
run = "train"
store = "STORE"
out = "model.rmo"
"""


def kubectl(*arguments):
    return subprocess.check_output(["kubectl", *map(str, arguments)], text=True)


def items(kinds):
    return json.loads(kubectl("get", kinds, "-o", "json"))["items"]


def run_pods(stop):
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    ready["conditions"].append({"type": "ContainersReady", "status": "True"})
    statuses = {"Pod": ready, "Service": {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}}
    seen = {("Service", "kubernetes")}
    with ExitStack() as stack:
        while not stop.wait(1):
            for item in items("pods,services,deployments"):
                kind, name = item["kind"], item["metadata"]["name"]
                if (kind, name) in seen:
                    continue
                seen.add((kind, name))
                if kind == "Deployment":
                    template = item["spec"]["template"]
                    (container,) = template["spec"]["containers"]
                    command = [sys.executable, "-m", *container["command"], *container["args"]]
                    address = {"DASK_SCHEDULER_ADDRESS": "tcp://127.0.0.1:8786"}
                    stack.enter_context(running(*command, env=os.environ | address))
                    pod = {**template, "apiVersion": "v1", "kind": "Pod"}
                    pod["metadata"]["name"] = name
                    Path("pod.json").write_text(json.dumps(pod))
                    kubectl("create", "-f", "pod.json")
                else:
                    patch = json.dumps({"status": statuses[kind]})
                    kubectl(
                        "patch", kind, name, "--subresource=status", "--type=merge", "-p", patch
                    )


@contextmanager
def node():
    stop = threading.Event()
    thread = threading.Thread(target=run_pods, args=(stop,))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def beside_kubernetes():
    import dask_kubernetes

    chart = Path(dask_kubernetes.__file__).parent / "operator/deployment/helm"
    kubectl("apply", "--server-side", "-f", chart / "dask-kubernetes-operator/crds")
    kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")
    kubectl("create", "serviceaccount", "default")
    with pytest.raises(SetupError, match="has no scheduler after 3 s"):
        run_job("job.toml", variables={"wait": 3})
    assert not items("daskclusters")
    operator = ["kopf", "run", "-m", "dask_kubernetes.operator.controller", "--all-namespaces"]
    with running(sys.executable, "-m", *operator, "--standalone"), node():
        assert run_job("job.toml")["cluster"]["workers"] == 1
        assert all("deletionTimestamp" in item["metadata"] for item in items("daskclusters"))


def test_the_operator_starts_a_cluster_for_the_job_and_it_gives_the_same_model(
    job_file, small_store
):
    programs = ("kube-apiserver", "kubectl", "etcd", "openssl", "ip", "unshare")
    if os.geteuid() or not all(map(shutil.which, programs)):
        unavailable("a Kubernetes API server, and root")
    job_file(JOB.replace("STORE", str(small_store)))
    loopback = 'ip link set lo up && ip addr add 127.0.0.2/8 dev lo && exec "$@"'
    alone = ["unshare", "--net", "sh", "-c", loopback, "-"]
    in_child([*alone, PROGRAMS / "with-kube-apiserver"], beside_kubernetes)
    train(small_store, out="threads.rmo")
    assert Path("model.rmo").read_bytes() == Path("threads.rmo").read_bytes()


def test_a_spec_is_found_among_other_documents(job_file):
    job = job_file(JOB.replace('image = "rmo-dask"', 'spec = "dask.yaml"').replace("STORE", "."))
    Path("dask.yaml").write_text("kind: Service\n")
    with pytest.raises(InputError, match="holds no DaskCluster"):
        load_job(job)
    cluster = "{kind: DaskCluster, metadata: {name: ours}, spec: {worker: {replicas: 9}}}"
    Path("dask.yaml").write_text(f"kind: Service\n---\n{cluster}\n")
    assert load_job(job).cluster.manifest()["spec"] == {"worker": {"replicas": 1}}
