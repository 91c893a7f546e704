"""fargpu on the cluster, as an operator installs it and as tenants use it."""

import json
import os
import re
import subprocess
import urllib.request
from pathlib import Path

from cluster import HERE, Cluster, run, wait_for

CHART = HERE.parents[1] / "tools/kubernetes/chart"
ENROL = HERE.parents[1] / "tools/kubernetes/enrol"
HOSTS, CLIENTS = ("host-a", "host-b"), ("client-a", "client-b")
GPU, GPUS_ON_A_HOST, GPU_MIB = "fargpu.dev/gpu", 2, 1024
ALL_GPUS = len(HOSTS) * GPUS_ON_A_HOST
OURS, TENANTS = "/api/v1/namespaces/fargpu", "/api/v1/namespaces/tenants"

VALUES = {
    "image": {"pullPolicy": "Never"},
    "backend": {
        "driver": "soft",
        "env": {"FARGPU_SOFT_DEVICES": GPUS_ON_A_HOST, "FARGPU_SOFT_MEMORY": f"{GPU_MIB}M"},
    },
    "client": {"nodeSelector": {"test/client": "true"}},
}


def helm(*arguments, settings=()):
    sets = [f"--set={each}" for each in settings]
    return run("helm", *arguments, CHART, "--namespace=fargpu", "--values=-", *sets, stdin=json.dumps(VALUES))


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def pod_spec(limits, node=None, arguments=None, image="tenant"):
    """The least that the Pod Security level `restricted` admits."""
    container = {
        "name": "main",
        "image": f"localhost/{image}:test",
        "imagePullPolicy": "Never",
        "args": arguments,
        "resources": {"limits": limits},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    return {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "nodeSelector": {"kubernetes.io/hostname": node} if node else {},
        "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
    }


class Program:
    """A new process of `tenant` in a running pod."""

    def __init__(self, pod, *arguments):
        command = ["kubectl", "exec", "--stdin", "--namespace=tenants", pod, "--", "/tenant", *map(str, arguments)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(["timeout", "300", *command], stdin=pipe, stdout=pipe, stderr=pipe, text=True)

    @classmethod
    def holding(cls, pod, mib=16):
        """One that has its memory on each GPU, and waits for `finish`."""
        program = cls(pod, "use", mib)
        said = program.process.stdout.readline()
        assert said == "holding\n", said + program.finish() + program.complaints
        return program

    def finish(self):
        """The rest of its output. That of stderr is left in `complaints`."""
        output, self.complaints = self.process.communicate()
        return output


class Installation:
    def __init__(self):
        nodes = dict.fromkeys(HOSTS, "fargpu.dev/host=true") | dict.fromkeys(CLIENTS, "test/client=true")
        self.cluster = Cluster(Path(os.environ["FARGPU_CLUSTER_FOLDER"]), nodes)
        self.request, self.get = self.cluster.request, self.cluster.get
        for name, level in ("fargpu", "privileged"), ("tenants", "restricted"):
            labels = {"pod-security.kubernetes.io/enforce": level}
            self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
            wait_for("an account", lambda name=name: self.get(f"/api/v1/namespaces/{name}/serviceaccounts/default"))
        helm("install", "fargpu")
        for host in HOSTS:
            wait_for(f"a backend on {host}", lambda host=host: self.daemon("backend", host))
        run(ENROL)

    def daemon(self, role, node, release="fargpu"):
        """The chart's pod on that node, if there is one."""
        labels = f"app.kubernetes.io/component={role},app.kubernetes.io/instance={release}"
        pods = self.get(f"{OURS}/pods?labelSelector={labels}&fieldSelector=spec.nodeName={node}")["items"]
        return pods[0] if pods else None

    def ready_daemon(self, role, node, other_than=None):
        def look():
            pod = self.daemon(role, node)
            return pod and is_ready(pod) and pod["metadata"]["name"] != other_than and pod

        return wait_for(f"the {role} on {node}", look)

    def delete_daemon(self, role, node):
        name = self.daemon(role, node)["metadata"]["name"]
        self.request("DELETE", f"{OURS}/pods/{name}")
        return name

    def log(self, pod):
        return self.request("GET", "/api/v1/namespaces/{namespace}/pods/{name}/log".format(**pod["metadata"]))

    def metric(self, role, node, name, **wanted):
        """The labels and value of each sample that has the wanted labels."""
        pod = self.daemon(role, node)
        port = next(each for each in pod["spec"]["containers"][0]["ports"] if each["name"] == "metrics")
        with urllib.request.urlopen(
            f"http://{pod['status']['podIP']}:{port['containerPort']}/metrics", timeout=30
        ) as got:
            samples = re.findall(rf"^{name}(?:\{{(.*)\}})? (\S+)$", got.read().decode(), re.MULTILINE)
        found = [(dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value)) for labels, value in samples]
        return [(labels, value) for labels, value in found if wanted.items() <= labels.items()]

    def total(self, role, node, name, **wanted):
        return sum(value for _, value in self.metric(role, node, name, **wanted))

    def wait_for_devices(self, counts, resource=GPU):
        """Until the nodes' capacity and allocatable are both these. A number stands for each client."""
        counts = counts if isinstance(counts, dict) else dict.fromkeys(CLIENTS, counts)

        def look():
            statuses = {node: self.get(f"/api/v1/nodes/{node}")["status"] for node in counts}
            return {
                node: [int(status[kind].get(resource, 0)) for kind in ("capacity", "allocatable")]
                for node, status in statuses.items()
            }

        wait_for(f"the count of {resource}", look, {node: [count, count] for node, count in counts.items()})

    def wait_until_all_is_free(self):
        for host in HOSTS:
            self.ready_daemon("backend", host)
            wait_for(
                f"{host} to be free", lambda host=host: self.total("backend", host, "fargpu_gpu_reserved_bytes"), 0
            )
        for client in CLIENTS:
            wait_for(
                f"{client} to offer all",
                lambda client=client: self.total("client", client, "fargpu_devices", state="free"),
                ALL_GPUS,
            )
        self.wait_for_devices(ALL_GPUS)

    def create(self, name, *spec, **more):
        self.request("POST", f"{TENANTS}/pods", {"metadata": {"name": name}, "spec": pod_spec(*spec, **more)})

    def pod(self, name):
        return self.get(f"{TENANTS}/pods/{name}")

    def reaches(self, name, *phases):
        """The pod, once it is in one of the phases or has failed."""
        wait_for(f"{name} to be {phases}", lambda: self.pod(name)["status"]["phase"] in (*phases, "Failed"))
        return self.pod(name)

    def start(self, name, limits, node=None):
        """A pod that waits for Programs."""
        self.create(name, limits, node)
        status = self.reaches(name, "Running")["status"]
        assert status["phase"] == "Running", status

    def complete(self, name, *spec, **more):
        """The phase in which a pod ends, and its log."""
        self.create(name, *spec, **more)
        pod = self.reaches(name, "Succeeded")
        assert "message" not in pod["status"], pod["status"]
        return pod["status"]["phase"], self.log(pod)

    def delete_tenants(self):
        self.request("DELETE", f"{TENANTS}/pods")
        wait_for("the tenants to go", lambda: len(self.get(f"{TENANTS}/pods")["items"]), 0)

    def host_of(self, pod):
        """The one host that says that it has a session of the pod's."""

        def look():
            up = [host for host in HOSTS if self.daemon("backend", host)]
            return [host for host in up if self.total("backend", host, "fargpu_pod_sessions", pod=pod)]

        (host,) = wait_for(f"a session of {pod}", look)
        return host

    def gpus_of(self, pod):
        """The host and UUID of each GPU that the pod can compute on. Software devices' UUIDs repeat on each host."""
        program = Program.holding(pod)
        host = self.host_of(pod)
        uuids = [line.split()[0] for line in Program(pod, "show").finish().splitlines()]
        assert program.finish() == f"right on {len(uuids)}\n", program.complaints
        return [(host, uuid) for uuid in uuids]

    def save_logs(self, name):
        with open(self.cluster.folder / f"{name}.log", "w") as file:
            for command in "get pods --all-namespaces --output=wide", "get events --all-namespaces":
                subprocess.run(["kubectl", *command.split()], stdout=file, stderr=file, check=False)
            ours = ["--namespace=fargpu", "--selector=app.kubernetes.io/name=fargpu", "--prefix", "--timestamps"]
            subprocess.run(["kubectl", "logs", *ours, "--tail=100"], stdout=file, stderr=file, check=False)
