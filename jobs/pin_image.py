"""Gives the workers of an AWS cluster the image that its head runs. ray_cluster.yaml runs it on the head.

The image is named by an SSM parameter. Whoever calls `ray up` may resolve that, but Ray's default role for
the head may not, and without this step the head could launch no worker.
"""

import json
import sys
from pathlib import Path

import boto3


def pin_image(config_file: Path) -> None:
    config = json.loads(config_file.read_text())
    tags = {"ray-cluster-name": config["cluster_name"], "ray-node-type": "head"}
    filters = [{"Name": f"tag:{name}", "Values": [value]} for name, value in tags.items()]
    filters.append({"Name": "instance-state-name", "Values": ["running"]})
    (head,) = boto3.resource("ec2", config["provider"]["region"]).instances.filter(Filters=filters)
    for node_type in config["available_node_types"].values():
        if node_type["node_config"]["ImageId"].startswith("resolve:ssm:"):
            node_type["node_config"]["ImageId"] = head.image_id
    config_file.write_text(json.dumps(config))


if __name__ == "__main__":
    pin_image(Path(sys.argv[1]))
