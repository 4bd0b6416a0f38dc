# A CPU head and autoscaling GPU workers on AWS. docs/cluster.md has the steps.
# Validated against Ray's schema, but never launched.
cluster_name: qe-ray
max_workers: 8
upscaling_speed: 2.0
idle_timeout_minutes: 5

# Ray's own security group admits SSH from outside, and other traffic only between the nodes.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and no actors
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu 26.04 has Python 3.14.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-26.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      # InstanceMarketOptions: {MarketType: spot}  # a lost node costs only the units in flight

# Only the dependencies are installed: each job brings qe-ray's code.
# The token comes from `ray get-auth-token --generate` on your machine.
file_mounts:
  ~/qe-ray/pyproject.toml: ./pyproject.toml
  ~/qe-ray/pin_image.py: ./jobs/pin_image.py
  ~/.ray/auth_token: ~/.ray/auth_token

setup_commands:
  # At first boot, the system's own updates hold apt's locks. The compiler and the headers are for pycld2.
  - >-
    test -x ~/venv/bin/pip || for attempt in $(seq 60); do
    sudo apt-get update && sudo apt-get install -y g++ python3.14-dev python3.14-venv && break; sleep 10; done
  - test -x ~/venv/bin/pip || python3.14 -m venv ~/venv
  - grep -q RAY_AUTH_MODE ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc
  - chmod 600 ~/.ray/auth_token
  - ~/venv/bin/pip install uv
  - ~/venv/bin/uv pip install --python ~/venv -r ~/qe-ray/pyproject.toml --extra cluster --extra s3 "ray==2.61.0" "torch==2.16.0" boto3
head_setup_commands:
  - ~/venv/bin/python ~/qe-ray/pin_image.py ~/ray_bootstrap_config.yaml
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
