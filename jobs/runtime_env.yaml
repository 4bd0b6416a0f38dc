# For `ray job submit`, run from the root of the checkout.
# The code travels with each job. Its dependencies belong on the nodes (see ray_cluster.yaml): torch is
# too large for a job's pip environment.
working_dir: .
excludes: [/docs, /tests]
# These show on command lines, so HF_TOKEN and cloud credentials must not go here.
env_vars:
  PYTHONUNBUFFERED: "1"
  HF_HUB_DISABLE_PROGRESS_BARS: "1"
