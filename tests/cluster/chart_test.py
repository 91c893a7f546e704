"""The chart on two hosts with two software devices each, and two nodes with none. `run` starts this."""

import base64
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from cluster import ADDRESS, run, wait_for
from installation import (
    ALL_GPUS,
    CLIENTS,
    ENROL,
    GPU,
    GPU_MIB,
    HOSTS,
    OURS,
    TENANTS,
    Installation,
    Program,
    helm,
    is_ready,
    pod_spec,
)

MIB = 1 << 20
RIGHT = "holding\nright on 1\n"
site = None


def setUpModule():
    global site
    site = Installation()
    unittest.addModuleCleanup(site.cluster.stop)


class Case(unittest.TestCase):
    """Each begins with every GPU free, so each also shows that the one before gave its GPUs back."""

    def setUp(self):
        self.addCleanup(site.delete_tenants)
        site.wait_until_all_is_free()

    def tearDown(self):
        site.save_logs(self._testMethodName)

    def add_release(self, name, *settings):
        """Another plugin, with a resource of its own, for the same hosts."""
        resource = f"fargpu.dev/{name}"
        helm("install", name, settings=["backend.enabled=false", f"client.resource={resource}", *settings])
        self.addCleanup(run, "helm", "uninstall", name, "--namespace=fargpu", "--wait", "--cascade=foreground")
        self.addCleanup(site.wait_until_all_is_free)  # What a plugin holds when it goes stays held for the lease.
        self.addCleanup(site.delete_tenants)
        return resource

    def finishes_rightly(self, program):
        self.assertEqual(program.finish(), "right on 1\n", program.complaints)


class Pods(Case):
    def test_a_restricted_pod_runs_a_cuda_program_only_if_it_asks_for_a_gpu(self):
        self.assertEqual(site.complete("asks", {GPU: 1}, arguments=["use", "64"]), ("Succeeded", RIGHT))
        self.assertIn(site.pod("asks")["spec"]["nodeName"], CLIENTS)
        refused = site.complete("does-not", {}, site.pod("asks")["spec"]["nodeName"], ["use", "64"])
        self.assertEqual(refused, ("Failed", "cudaErrorInsufficientDriver\n"))
        with self.assertRaisesRegex(OSError, "violates PodSecurity"):
            site.request(
                "POST", f"{TENANTS}/pods", {"metadata": {"name": "x"}, "spec": pod_spec({}) | {"hostPID": True}}
            )

    def test_an_init_container_has_the_gpu_and_a_finished_pod_does_not(self):
        spec = pod_spec({GPU: 1}, arguments=["use", "1"])
        spec["initContainers"] = [spec["containers"][0] | {"name": "first"}]
        site.request("POST", f"{TENANTS}/pods", {"metadata": {"name": "job"}, "spec": spec})
        self.assertEqual(site.reaches("job", "Succeeded")["status"]["phase"], "Succeeded")
        for container in "first", "main":
            self.assertEqual(site.request("GET", f"{TENANTS}/pods/job/log?container={container}"), RIGHT)
        site.wait_until_all_is_free()

    def test_a_pod_is_held_to_its_slices(self):
        resource = self.add_release("slice", "client.slice=256M")
        site.wait_for_devices(ALL_GPUS * GPU_MIB // 256, resource)
        site.start("one", {resource: 1})
        site.start("three", {resource: 3})
        for pod, mib in ("one", 256), ("three", 768):
            self.assertRegex(Program(pod, "show").finish(), rf"\A\w+ {mib}\n\Z")
            self.assertEqual(Program(pod, "use", mib + 1).finish(), "cudaErrorMemoryAllocation\n")
        first = Program.holding("one", 200)
        self.assertEqual(Program("one", "use", 100).finish(), "cudaErrorMemoryAllocation\n")
        self.assertEqual(Program("three", "use", 700).finish(), RIGHT)
        self.finishes_rightly(first)
        site.wait_for_devices(ALL_GPUS - len({*site.gpus_of("one"), *site.gpus_of("three")}))

    def test_no_two_pods_get_the_same_gpu(self):
        places = {f"pod-{i}": CLIENTS[i % 2] for i in range(ALL_GPUS)}
        for pod, node in places.items():
            site.start(pod, {GPU: 1}, node)
        gpus = {pod: site.gpus_of(pod) for pod in places}
        self.assertEqual(len({gpu for (gpu,) in gpus.values()}), ALL_GPUS, gpus)
        self.assertEqual({host for ((host, _),) in gpus.values()}, set(HOSTS))

        site.wait_for_devices(ALL_GPUS // 2)
        site.create("extra", {GPU: 1}, places["pod-1"])
        wait_for("a refusal", lambda: f"Insufficient {GPU}" in str(site.pod("extra")["status"]))
        site.request("DELETE", f"{TENANTS}/pods/pod-0")
        self.assertEqual(site.reaches("extra", "Running")["status"]["phase"], "Running")
        self.assertEqual(site.gpus_of("extra"), gpus["pod-0"])

    def test_nodes_that_race_for_too_few_gpus_share_none(self):
        labels, deployments = {"app": "race"}, "/apis/apps/v1/namespaces/tenants/deployments"
        template = {"metadata": {"labels": labels}, "spec": pod_spec({GPU: 1}) | {"restartPolicy": "Always"}}
        spec = {"replicas": ALL_GPUS + 2, "selector": {"matchLabels": labels}, "template": template}
        site.request("POST", deployments, {"metadata": {"name": "race"}, "spec": spec})
        self.addCleanup(run, "kubectl", "delete", "--namespace=tenants", "deployment/race", "--cascade=foreground")

        def pods(which):
            return [pod["metadata"]["name"] for pod in site.get(f"{TENANTS}/pods")["items"] if which(pod)]

        def unplaced(pod):
            return f"Insufficient {GPU}" in str(pod["status"])

        wait_for("running and waiting pods", lambda: (len(pods(is_ready)), len(pods(unplaced))), (ALL_GPUS, 2))
        gpus = [site.gpus_of(pod) for pod in pods(is_ready)]
        self.assertEqual(len({gpu for (gpu,) in gpus}), ALL_GPUS, gpus)
        print(len(pods(lambda pod: pod["status"]["phase"] == "Failed")), "lost a race ... ", end="", flush=True)

    def test_several_gpus_come_from_one_host(self):
        site.create("three", {GPU: 3})
        status = site.reaches("three", "Running")["status"]
        self.assertEqual((status["phase"], status.get("reason")), ("Failed", "UnexpectedAdmissionError"))
        self.assertIn("host", status["message"])

        site.start("one", {GPU: 1}, CLIENTS[0])
        site.start("two", {GPU: 2}, CLIENTS[0])
        (alone,), (first, second) = site.gpus_of("one"), site.gpus_of("two")
        self.assertNotEqual(first, second)
        self.assertNotEqual(first[0], alone[0])

    def test_metrics_name_the_pod(self):
        site.start("measured", {GPU: 1}, CLIENTS[0])
        program = Program.holding("measured", 48)
        host, name = site.host_of("measured"), {"namespace": "tenants", "pod": "measured", "container": "main"}
        wait_for("its memory", lambda: site.total("backend", host, "fargpu_pod_memory_bytes", **name), 48 * MIB)
        self.assertGreater(site.total("backend", host, "fargpu_pod_received_bytes_total", **name), 0)
        self.assertEqual(site.total("backend", host, "fargpu_gpu_reserved_bytes"), GPU_MIB * MIB)
        self.assertEqual(site.total("client", CLIENTS[0], "fargpu_container_devices", host=host, **name), 1)
        self.finishes_rightly(program)

    def test_a_fuse_node_has_the_ioctls(self):
        resource = self.add_release("fuse", "client.nodes=fuse")
        site.wait_for_devices(ALL_GPUS, resource)
        self.assertEqual(site.complete("ioctl", {resource: 1}, image="ioctl"), ("Succeeded", "1 4 9 16 25 36 49 64\n"))
        self.assertEqual(site.complete("cuda", {resource: 1}, arguments=["use", "1"]), ("Succeeded", RIGHT))


class Restarts(Case):
    def test_a_stopped_hosts_gpus_go_and_come_back(self):
        def label(value):
            site.request("PATCH", f"/api/v1/nodes/{HOSTS[0]}", {"metadata": {"labels": {"fargpu.dev/host": value}}})

        self.addCleanup(label, "true")
        label(None)
        site.wait_for_devices(ALL_GPUS // 2)
        site.start("meanwhile", {GPU: 2}, CLIENTS[0])
        self.assertEqual({host for host, _ in site.gpus_of("meanwhile")}, {HOSTS[1]})
        label("true")
        site.wait_for_devices({CLIENTS[0]: ALL_GPUS, CLIENTS[1]: ALL_GPUS // 2})
        site.start("afterwards", {GPU: 2}, CLIENTS[1])
        self.assertEqual({host for host, _ in site.gpus_of("afterwards")}, {HOSTS[0]})

    def test_the_plugin_registers_with_a_restarted_kubelet(self):
        def kubelet():
            page = site.request("GET", f"/api/v1/nodes/{CLIENTS[0]}/proxy/metrics")
            started = re.search("^process_start_time_seconds .*", page, re.MULTILINE)[0]
            return f'kubelet_device_plugin_registration_total{{resource_name="{GPU}"}}' in page and started

        site.start("before", {GPU: 1}, CLIENTS[0])
        gpus, plugin, old = site.gpus_of("before"), site.daemon("client", CLIENTS[0]), kubelet()
        site.cluster.restart_kubelet(CLIENTS[0])
        wait_for("a new registration", lambda: kubelet() not in (False, old))
        site.wait_for_devices({CLIENTS[0]: ALL_GPUS, CLIENTS[1]: ALL_GPUS - 1})
        site.start("after", {GPU: 1}, CLIENTS[0])
        self.assertNotEqual(site.gpus_of("after"), gpus)
        self.assertEqual(site.gpus_of("before"), gpus)
        containers = [
            pod["status"]["containerStatuses"][0] for pod in (plugin, site.ready_daemon("client", CLIENTS[0]))
        ]
        self.assertEqual(containers[0]["containerID"], containers[1]["containerID"])

    def test_a_container_outlives_the_plugins_pod(self):
        site.start("survivor", {GPU: 1}, CLIENTS[0])
        gpus = site.gpus_of("survivor")
        site.ready_daemon("client", CLIENTS[0], other_than=site.delete_daemon("client", CLIENTS[0]))
        self.assertEqual(site.gpus_of("survivor"), gpus)
        site.wait_for_devices({CLIENTS[0]: ALL_GPUS, CLIENTS[1]: ALL_GPUS - 1})

    def test_deleting_a_backends_pod_drains_it(self):
        site.start("busy", {GPU: 1}, CLIENTS[0])
        running = Program.holding("busy")
        host = site.host_of("busy")
        old = site.delete_daemon("backend", host)
        wait_for("draining", lambda: site.total("backend", host, "fargpu_draining"), 1)
        late = Program("busy", "use", 1)
        self.assertRegex(late.finish(), r"\AcudaError")
        self.assertIn("about to stop", late.complaints)
        site.wait_for_devices({CLIENTS[1]: ALL_GPUS // 2})
        self.assertEqual(site.daemon("backend", host)["metadata"]["name"], old)
        self.finishes_rightly(running)

        site.ready_daemon("backend", host, other_than=old)
        site.wait_for_devices({CLIENTS[0]: ALL_GPUS, CLIENTS[1]: ALL_GPUS - 1})
        self.assertEqual(site.gpus_of("busy")[0][0], host)


class Operating(Case):
    def invites(self):
        keys = site.get(f"{OURS}/secrets/fargpu-hosts")["data"]
        return {host: base64.b64decode(invite).decode() for host, invite in keys.items()}

    def put_invite(self, host, invite):
        encoded = invite and base64.b64encode(invite.encode()).decode()
        site.request("PATCH", f"{OURS}/secrets/fargpu-hosts", {"data": {host: encoded}})

    def in_backend(self, host, *command):
        return run(
            "kubectl", "exec", "--namespace=fargpu", site.daemon("backend", host)["metadata"]["name"], "--", *command
        )

    def revoke(self, host):
        self.in_backend(host, "fargpu", "revoke", re.search("//(.*)@", self.invites()[host])[1])

    def worker_on(self, host):
        """The folder in the node's /proc of its one worker that has a session."""
        statuses = site.cluster.on_node(host, "sh", "-c", "grep -ls '^Uid:.65534' /proc/[0-9]*/status || true")
        (status,) = statuses.split()
        return status.removesuffix("/status")

    def test_workers_are_confined(self):
        site.start("tenant", {GPU: 1})
        program = Program.holding("tenant")
        host = site.host_of("tenant")
        self.assertIn("workers run as nobody, under seccomp and Landlock", site.log(site.daemon("backend", host)))
        status = site.cluster.on_node(host, "cat", f"{self.worker_on(host)}/status")
        self.assertRegex(status, r"CapPrm:\s0+\n")
        self.assertRegex(status, r"Seccomp_filters:\s[2-9]")  # The runtime's, and its own.
        self.finishes_rightly(program)

    def test_revoking_ends_even_a_stopped_worker_and_enrolling_restores_the_gpu(self):
        site.start("tenant", {GPU: 1})
        program = Program.holding("tenant")
        host = site.host_of("tenant")
        worker = self.worker_on(host).removeprefix("/proc/")
        site.cluster.on_node(host, "sh", "-c", f"kill -STOP {worker}")
        self.revoke(host)
        wait_for("the worker to go", lambda: worker not in site.cluster.on_node(host, "ls", "/proc").split())
        self.assertRegex(program.finish(), r"\AcudaError")

        run(ENROL)
        wait_for("the pod to have its GPU again", lambda: Program("tenant", "use", 1).finish(), RIGHT)

    def test_enrolling_again_changes_only_what_is_wrong(self):
        before = self.invites()
        run(ENROL)
        self.assertEqual(self.invites(), before)

        self.put_invite(HOSTS[0], re.sub("@[^/]*", f"@{ADDRESS}:1", before[HOSTS[0]]))
        self.revoke(HOSTS[1])
        site.wait_for_devices(0)
        run(ENROL)
        self.assertEqual(self.invites()[HOSTS[0]], before[HOSTS[0]])
        self.assertNotEqual(self.invites()[HOSTS[1]], before[HOSTS[1]])
        site.wait_for_devices(ALL_GPUS)

        site.request("DELETE", f"{OURS}/secrets/fargpu-hosts")
        site.wait_for_devices(0)
        run(ENROL)
        site.wait_for_devices(ALL_GPUS)

    def test_a_host_outside_the_cluster_is_one_more_key(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        (tarball,) = Path(os.environ["FARGPU_RELEASE_FOLDER"]).glob("packages/fargpu-*-amd64.tar.gz")
        run("tar", "-xf", tarball, "-C", folder, "--strip-components=1")
        Path(folder).chmod(0o755)
        fargpu = ["env", f"FARGPU_HOME={folder}/home", "FARGPU_SOFT_DEVICES=3", f"{folder}/bin/fargpu"]
        host = self.enterContext(subprocess.Popen([*fargpu, "serve", "--driver=soft"], stderr=subprocess.DEVNULL))
        self.addCleanup(host.kill)
        self.addCleanup(self.put_invite, "outside", None)
        self.put_invite("outside", run(*fargpu, "invite", "cluster", f"--address={ADDRESS}"))
        run(ENROL)
        site.wait_for_devices(ALL_GPUS + 3)
        self.assertEqual(site.complete("far", {GPU: 3}, arguments=["use", "1"]), ("Succeeded", "holding\nright on 3\n"))

    def test_invites_are_only_in_the_secret(self):
        site.start("tenant", {GPU: 1})
        site.gpus_of("tenant")
        shown = run("helm", "get", "all", "fargpu", "--namespace=fargpu") + run(
            "kubectl", "get", "pods,events", "-Aoyaml"
        )
        shown += "".join(site.log(pod) for pod in site.get(f"{OURS}/pods")["items"])
        shown += run("sh", "-c", "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null | tr -cd '[:print:]'")
        self.assertIn("--hosts=", shown)
        for invite in self.invites().values():
            self.assertNotIn(invite.strip()[-16:], shown)

    def test_other_settings_work(self):
        def upgrade(*settings):
            helm("upgrade", "fargpu", settings=settings)
            daemons = [("backend", host) for host in HOSTS] + [("client", client) for client in CLIENTS]
            for daemon, old in [(each, site.delete_daemon(*each)) for each in daemons]:
                site.ready_daemon(*daemon, other_than=old)
            site.wait_until_all_is_free()

        self.addCleanup(upgrade)
        upgrade("backend.sharedMemory=true", "backend.hostPID=false", "cleartext=true")
        site.start("private", {GPU: 1})
        program = Program.holding("private")
        host = site.host_of("private")
        self.assertIn('"cleartext": true', self.in_backend(host, "fargpu", "status", "--json"))
        self.assertRegex(
            site.cluster.on_node(host, "cat", f"{self.worker_on(host)}/mountinfo"), r" /fargpu\S* /dev/shm "
        )
        self.finishes_rightly(program)
        site.delete_tenants()

        upgrade(
            "rdma.enabled=true"
        )  # There is no RDMA device, so this shows only that the pods work on the node's network.
        self.assertEqual(site.complete("by-tcp", {GPU: 1}, arguments=["use", "1"]), ("Succeeded", RIGHT))


class Values(unittest.TestCase):
    def test_mistakes_are_refused(self):
        for mistake in (
            "backend.drivre=soft",
            "clients.slice=8G",
            "client.slice=8",
            "client.nodes=cuse",
            "rdma.required=true",
        ):
            with self.subTest(mistake), self.assertRaisesRegex(AssertionError, "specifications of the schema"):
                helm("template", "fargpu", settings=[mistake])

    def test_the_api_server_accepts_what_cannot_run_here(self):
        settings = ["backend.driver=nvidia", "rdma.enabled=true", "rdma.required=true", "rdma.resource=rdma/hca"]
        rendered = helm("template", "real", settings=settings)
        run("kubectl", "create", "--dry-run=server", "--validate=strict", "--filename=-", stdin=rendered)
        for expected in (
            'runtimeClassName: "nvidia"',
            "NVIDIA_VISIBLE_DEVICES",
            "IPC_LOCK",
            "--transport=rdma",
            "rdma/hca",
        ):
            self.assertIn(expected, rendered)
        self.assertNotIn("privileged", rendered)


if __name__ == "__main__":
    unittest.main(failfast=True)  # After a failure the cluster is not as the next test needs it.
