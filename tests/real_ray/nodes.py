"""Runs two Ray nodes until its input ends. It prints their address, and then the second node's raylet.

`ray start` will not join a cluster that keeps to loopback, so this uses Ray's own class for test clusters.
A line on the input adds a node in place of one that a test has killed, and prints its raylet.
"""

import sys

from ray.cluster_utils import Cluster

# Each node has room for one replica, or Serve might put both on the head.
SMALL = {"num_cpus": 1, "object_store_memory": 100 << 20, "dashboard_agent_listen_port": 0}


def add_node(cluster):
    print(cluster.add_node(**SMALL).all_processes["raylet"][0].process.pid, flush=True)


if __name__ == "__main__":
    cluster = Cluster(initialize_head=True, head_node_args=SMALL | {"include_dashboard": False})
    try:
        print(cluster.address, flush=True)
        add_node(cluster)
        for _ in sys.stdin:
            add_node(cluster)
    finally:
        cluster.shutdown()
