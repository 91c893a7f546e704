"""A Kubernetes cluster of real components, which knows nothing of fargpu. It needs the namespaces that `run` makes."""

import json
import os
import secrets
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

HERE = Path(__file__).resolve().parent
ADDRESS = "10.77.0.1"
SERVER = f"https://{ADDRESS}:6443"


def run(*command, stdin=None):
    """What the command prints. It must succeed."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300, check=False)
    if done.returncode != 0:
        raise AssertionError(f"{' '.join(map(str, command))} failed: {done.stdout}{done.stderr}")
    return done.stdout


def wait_for(what, look, wanted=None, seconds=120):
    """Calls `look` until it gives `wanted`, or else anything true, and returns that."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            seen = look()
            if seen if wanted is None else seen == wanted:
                return seen
        except OSError as problem:  # A server that is not up yet.
            seen = problem
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}; the last look gave {seen!r}")
        time.sleep(0.25)


class Cluster:
    def __init__(self, folder, nodes):
        """`folder` has images/, and gets the logs. `nodes` gives each node's labels, by its name."""
        self.folder = folder
        self.token = secrets.token_hex()
        self.processes, self.inits = {}, {}
        run("ip", "link", "set", "lo", "up")
        run("ip", "link", "add", "nodes", "up", "type", "bridge")
        run("ip", "address", "add", f"{ADDRESS}/24", "dev", "nodes")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        self._start_control_plane()
        for number, (name, labels) in enumerate(nodes.items(), start=2):
            self._start_node(name, number, labels)
        for name in nodes:
            wait_for(f"node {name}", lambda name=name: self._takes_pods(name))

    def request(self, method, path, body=None):
        """The API server's answer as text, or None if there is no such thing."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self.opener.open(
                urllib.request.Request(SERVER + path, data, headers, method=method), timeout=60
            ) as got:
                return got.read().decode()
        except urllib.error.HTTPError as refusal:
            if refusal.code == 404 and method == "GET":
                return None
            raise OSError(f"{method} {path}: {refusal.read().decode()}") from None

    def get(self, path):
        return json.loads(self.request("GET", path) or "null")

    def on_node(self, name, *command):
        return run("nsenter", "--all", "--target", self.inits[name], *command)

    def restart_kubelet(self, name):
        self.on_node(name, "sh", "-c", "kill $(cat /run/kubelet.pid)")

    def stop(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def _start(self, name, *command):
        with open(self.folder / f"{name}.log", "w") as log:
            self.processes[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self.processes[name]

    def _start_control_plane(self):
        state = Path("/var/lib/control-plane")
        state.mkdir()
        key, certificate, kubeconfig = state / "key.pem", state / "certificate.pem", self.folder / "kubeconfig"
        subject = ["-subj", "/CN=cluster", "-addext", f"subjectAltName=IP:{ADDRESS}"]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", *subject, "-keyout", key, "-out", certificate)
        (state / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        access = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": {"server": SERVER, "certificate-authority": "ca.pem"}}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
        }
        (self.folder / "ca.pem").write_text(certificate.read_text())
        kubeconfig.touch(0o600)
        kubeconfig.write_text(json.dumps(access))
        os.environ["KUBECONFIG"] = str(kubeconfig)
        self.opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
        )

        self._start("etcd", "etcd", f"--data-dir={state}/etcd")
        self._start(
            "apiserver",
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={state}/tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=cluster",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.79.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
        )
        wait_for("the API server", lambda: self.request("GET", "/readyz"), "ok")
        alone = [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        controllers = "daemonset,deployment,replicaset,garbagecollector,nodelifecycle,serviceaccount"
        self._start("controllers", "kube-controller-manager", *alone, f"--controllers={controllers}")
        self._start("scheduler", "kube-scheduler", *alone)

    def _start_node(self, name, number, labels):
        namespaces = ["--mount", "--net", "--ipc", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        outer = self._start(name, "unshare", *namespaces, HERE / "node", self.folder, name, str(number), labels)
        init = wait_for(f"{name} to start", Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text).strip()
        self.inits[name] = init
        run("ip", "link", "add", name, "up", "master", "nodes", "type", "veth", "peer", "eth0", "netns", init)
        run("ip", "route", "add", f"10.78.{number}.0/24", "via", f"10.77.0.{number}")

    def _takes_pods(self, name):
        node = self.get(f"/api/v1/nodes/{name}")
        return node and not node["spec"].get("taints")
