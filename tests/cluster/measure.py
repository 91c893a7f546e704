"""What the plugin, its polls of hosts, a node daemon and a worker cost. `run BUILD measure` starts this."""

import re
import time
from pathlib import Path

from cluster import wait_for
from installation import ALL_GPUS, CLIENTS, GPU, GPUS_ON_A_HOST, HOSTS, OURS, Installation, Program

SECONDS, MORE_HOSTS = 30, 100


class Process:
    def __init__(self, node, *words):
        """The node's oldest process whose arguments begin so."""
        start = "".join(f"{word}\0" for word in words).removesuffix("\0")
        self.folder = min(
            (
                each.parent
                for each in Path(f"/proc/{site.cluster.inits[node]}/root/proc").glob("[0-9]*/cmdline")
                if each.read_text().startswith(start)
            ),
            key=lambda folder: int(folder.name),
        )

    def seconds(self):
        user, system = (self.folder / "stat").read_text().split()[13:15]
        return (int(user) + int(system)) / 100

    def connections_accepted(self):
        names, values = (line.split() for line in re.findall("^Tcp:.*", (self.folder / "net/snmp").read_text(), re.M))
        return int(values[names.index("PassiveOpens")])

    def traffic(self):
        counts = re.search("eth0:(.*)", (self.folder / "net/dev").read_text())[1].split()
        return int(counts[0]) + int(counts[8])

    def size(self):
        status = dict(re.findall(r"^(\w+):\s+(\d+)", (self.folder / "status").read_text(), re.M))
        shared = re.findall(r"/memfd:.*?^Rss:\s+(\d+)", (self.folder / "smaps").read_text(), re.M | re.S)
        mib = (int(status["RssAnon"]) + sum(map(int, shared))) / 1024
        return f"{mib:.1f} MiB besides its code, {status['Threads']} threads"


def rates(*counters):
    before = [counter() for counter in counters]
    time.sleep(SECONDS)
    return [(counter() - old) / SECONDS for counter, old in zip(counters, before, strict=True)]


site = Installation()
site.wait_until_all_is_free()
plugin, listener = Process(CLIENTS[0], "fargpu-device-plugin", "--"), Process(HOSTS[0], "fargpu", "serve")
counters = plugin.seconds, listener.seconds, listener.connections_accepted, listener.traffic

site.start("tenant", {GPU: 1}, CLIENTS[0])
daemon = Process(CLIENTS[0], "fargpu-device-plugin", "node")
print("node daemon, idle:", daemon.size())
program = Program.holding("tenant", 1)
print("node daemon, with one program:", daemon.size())
print("worker:", Process(site.host_of("tenant"), "fargpu", "worker").size())
program.finish()
site.delete_tenants()
site.wait_until_all_is_free()

few = rates(*counters)
print(f"plugin, {len(HOSTS)} hosts: {few[0]:.1%} of a core, {plugin.size()}")

# Each further key costs a plugin what another host would, and this host what further nodes would.
invite = site.get(f"{OURS}/secrets/fargpu-hosts")["data"][HOSTS[0]]
site.request("PATCH", f"{OURS}/secrets/fargpu-hosts", {"data": {f"copy-{i}": invite for i in range(MORE_HOSTS)}})
site.wait_for_devices(ALL_GPUS + MORE_HOSTS * GPUS_ON_A_HOST)
wait_for("every host", lambda: site.total("client", CLIENTS[0], "fargpu_host_up"), len(HOSTS) + MORE_HOSTS)
many = rates(*counters)
print(f"plugin, {len(HOSTS) + MORE_HOSTS} hosts: {many[0]:.1%} of a core, {plugin.size()}")
print("listener:", listener.size())
in_plugin, in_listener, polls, traffic = (more - less for more, less in zip(many, few, strict=True))
print(
    f"a poll, at {polls:.0f} a second: {1000 * in_plugin * len(CLIENTS) / polls:.2f} ms in the plugin,",
    f"{1000 * in_listener / polls:.2f} ms in the listener, {traffic / polls:.0f} bytes",
)
