# For `dagster dev -w workspace.yaml` without a DAGSTER_HOME. `haspi-assets ui` uses the home's own file.
telemetry:
  enabled: false
concurrency:
  pools:
    default_limit: 1
    granularity: op
