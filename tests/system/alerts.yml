# For `promtool test rules`. Each series has one value a minute.
rule_files: [../../slurm/alerts.yml]
tests:
  - name: the present idle time alerts at once, unless the GPU has just worked or its sampler is silent
    interval: 1m
    input_series:
      - series: gpuacct_current_gpu_idle_seconds{instance="n1:9100",node="n1",job_id="1",gpu="0"}
        values: 3000+60x70
      - series: gpuacct_current_gpu_idle_seconds{instance="n1:9100",node="n1",job_id="1",gpu="1"}
        values: 0+60x30 0+60x40
      - series: gpuacct_current_gpu_utilization_ratio{instance="n1:9100",node="n1",job_id="1",gpu="1"}
        values: 0x70
      - series: gpuacct_current_gpu_idle_seconds{instance="n2:9100",node="n2",job_id="2",gpu="0"}
        values: 7200x70
      - series: gpuacct_sampler_heartbeat_timestamp_seconds{instance="n1:9100"}
        values: 0+60x70
      - series: gpuacct_sampler_heartbeat_timestamp_seconds{instance="n2:9100"}
        values: 0x70
    alert_rule_test:
      - alertname: GpuacctIdleAllocation
        eval_time: 9m
        exp_alerts: []
      - alertname: GpuacctIdleAllocation
        eval_time: 10m
        exp_alerts: &idle
          - exp_labels: {instance: "n1:9100", node: "n1", job_id: "1", gpu: "0", severity: warning}
            exp_annotations:
              summary: Job 1 has left GPU 0 on n1 idle for an hour
              description: Run `gpuacct 1`, and tell the job's owner.
      - alertname: GpuacctIdleAllocation
        eval_time: 65m
        exp_alerts: *idle

  - name: without that series, an hour of idleness alerts, but not light use, a young job or one that has ended
    interval: 1m
    input_series:
      - series: gpuacct_current_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0x100
      - series: gpuacct_current_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 0.9x20 0x80
      - series: gpuacct_current_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 0.02x100
      - series: gpuacct_current_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="2",gpu="3"}
        values: _x50 0x50
      - series: gpuacct_current_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="3",gpu="4"}
        values: 0x60 stale
      - series: gpuacct_sampler_heartbeat_timestamp_seconds{instance="n1:9100"}
        values: 0+60x100
    alert_rule_test:
      - alertname: GpuacctIdleAllocation
        eval_time: 59m
        exp_alerts: []
      - alertname: GpuacctIdleAllocation
        eval_time: 65m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: warning}
            exp_annotations:
              summary: Job 1 has left GPU 0 on n1 idle for an hour
              description: Run `gpuacct 1`, and tell the job's owner.
      - alertname: GpuacctIdleAllocation
        eval_time: 85m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: warning}
            exp_annotations:
              summary: Job 1 has left GPU 0 on n1 idle for an hour
              description: Run `gpuacct 1`, and tell the job's owner.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "1", severity: warning}
            exp_annotations:
              summary: Job 1 has left GPU 1 on n1 idle for an hour
              description: Run `gpuacct 1`, and tell the job's owner.

  - name: a sampler is missed if it should run, and its last readings accuse no job
    interval: 1m
    input_series:
      - series: gpuacct_sampler_heartbeat_timestamp_seconds{instance="well"}
        values: 0+60x70
      - series: gpuacct_sampler_running{instance="well"}
        values: 1x70
      - series: gpuacct_sampler_open_runs{instance="well"}
        values: 1x70
      - series: gpuacct_sampler_heartbeat_timestamp_seconds{instance="hung"}
        values: 0x70
      - series: gpuacct_sampler_running{instance="hung"}
        values: 1x70
      - series: gpuacct_sampler_open_runs{instance="hung"}
        values: 0x70
      - series: gpuacct_sampler_heartbeat_timestamp_seconds{instance="stopped"}
        values: 0x70
      - series: gpuacct_sampler_running{instance="stopped"}
        values: 0x70
      - series: gpuacct_sampler_open_runs{instance="stopped"}
        values: 1x70
      - series: gpuacct_sampler_heartbeat_timestamp_seconds{instance="done"}
        values: 0x70
      - series: gpuacct_sampler_running{instance="done"}
        values: 0x70
      - series: gpuacct_sampler_open_runs{instance="done"}
        values: 0x70
      - series: gpuacct_current_gpu_utilization_ratio{instance="stopped",job_id="1"}
        values: 0x70
    alert_rule_test:
      - alertname: GpuacctSamplerStalled
        eval_time: 4m
        exp_alerts: []
      - alertname: GpuacctSamplerStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: "hung", severity: warning}
            exp_annotations:
              summary: The sampler on hung has been silent for 10m 0s
              description: Jobs there are not being read. Run `gpuacct doctor` on the node.
          - exp_labels: {instance: "stopped", severity: warning}
            exp_annotations:
              summary: The sampler on stopped has been silent for 10m 0s
              description: Jobs there are not being read. Run `gpuacct doctor` on the node.
      - alertname: GpuacctIdleAllocation
        eval_time: 70m
        exp_alerts: []

  - name: jobs are left out for half an hour
    interval: 1m
    input_series:
      - series: gpuacct_textfile_jobs_left_out{instance="n1:9100"}
        values: 0x9 3x40
    alert_rule_test:
      - alertname: GpuacctJobsLeftOut
        eval_time: 35m
        exp_alerts: []
      - alertname: GpuacctJobsLeftOut
        eval_time: 45m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", severity: info}
            exp_annotations:
              summary: The textfile on n1:9100 has no room for 3 jobs
              description: No alert sees those jobs. Raise prometheus.max_series.

  - name: each kind of memory error alerts, once for a GPU
    interval: 1m
    input_series:
      - series: gpuacct_gpu_ecc_uncorrected_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0 1
      - series: gpuacct_gpu_remapped_rows{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0 1
      - series: gpuacct_gpu_retired_pages{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 0 1
      - series: gpuacct_gpu_remapped_rows{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 0 1
      - series: gpuacct_gpu_ecc_corrected_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="3"}
        values: 99 100
    alert_rule_test:
      - alertname: GpuacctHardwareErrors
        eval_time: 0m
        exp_alerts: []
      - alertname: GpuacctHardwareErrors
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: critical}
            exp_annotations:
              summary: GPU 0 on n1 had memory errors during job 1
              description: Run `gpuacct 1` and `gpuacct health`.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "1", severity: critical}
            exp_annotations:
              summary: GPU 1 on n1 had memory errors during job 1
              description: Run `gpuacct 1` and `gpuacct health`.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "2", severity: critical}
            exp_annotations:
              summary: GPU 2 on n1 had memory errors during job 1
              description: Run `gpuacct 1` and `gpuacct health`.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "3", severity: critical}
            exp_annotations:
              summary: GPU 3 on n1 had memory errors during job 1
              description: Run `gpuacct 1` and `gpuacct health`.

  - name: links that err at a sound rate never alert, however many errors that makes
    interval: 1m
    input_series:
      - series: gpuacct_gpu_nvlink_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0+5000x120
      - series: gpuacct_gpu_nvlink_recovery_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0x120
      - series: gpuacct_gpu_nvlink_replay_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0x120
      - series: gpuacct_gpu_pcie_replays{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 0+30x120
      - series: gpuacct_fabric_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1"}
        values: 0+1x120
    alert_rule_test:
      - alertname: GpuacctLinkErrors
        eval_time: 120m
        exp_alerts: []

  - name: a burst on any link alerts while it is recent, and one replay or recovery for good
    interval: 1m
    input_series:
      - series: gpuacct_gpu_nvlink_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0 60001x60
      - series: gpuacct_gpu_pcie_replays{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 0 311x60
      - series: gpuacct_gpu_nvlink_recovery_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 0 1x60
      - series: gpuacct_gpu_nvlink_replay_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="3"}
        values: 0 1x60
      - series: gpuacct_fabric_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1"}
        values: 0 100x60
    alert_rule_test:
      - alertname: GpuacctLinkErrors
        eval_time: 0m
        exp_alerts: []
      - alertname: GpuacctLinkErrors
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: warning}
            exp_annotations:
              summary: A link on n1 had 60001 errors during job 1
              description: Run `gpuacct 1`, which names the link.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "1", severity: warning}
            exp_annotations:
              summary: A link on n1 had 311 errors during job 1
              description: Run `gpuacct 1`, which names the link.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "2", severity: warning}
            exp_annotations:
              summary: A link on n1 had 1 errors during job 1
              description: Run `gpuacct 1`, which names the link.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "3", severity: warning}
            exp_annotations:
              summary: A link on n1 had 1 errors during job 1
              description: Run `gpuacct 1`, which names the link.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", severity: warning}
            exp_annotations:
              summary: A link on n1 had 100 errors during job 1
              description: Run `gpuacct 1`, which names the link.
      - alertname: GpuacctLinkErrors
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "2", severity: warning}
            exp_annotations:
              summary: A link on n1 had 1 errors during job 1
              description: Run `gpuacct 1`, which names the link.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "3", severity: warning}
            exp_annotations:
              summary: A link on n1 had 1 errors during job 1
              description: Run `gpuacct 1`, which names the link.

  - name: thermal time alerts with heat or a lowered clock, but not on a cold card, busy or idle
    interval: 1m
    input_series:
      - series: gpuacct_gpu_sw_thermal_seconds{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 600
      - series: gpuacct_peak_gpu_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 27
      - series: gpuacct_gpu_memory_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 30
      - series: gpuacct_gpu_sm_clock_hertz{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 1980e6
      - series: gpuacct_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 1
      - series: gpuacct_gpu_sw_thermal_seconds{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 600
      - series: gpuacct_peak_gpu_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 27
      - series: gpuacct_gpu_memory_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 30
      - series: gpuacct_gpu_sm_clock_hertz{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 120e6
      - series: gpuacct_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 0
      - series: gpuacct_gpu_sw_thermal_seconds{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 600
      - series: gpuacct_peak_gpu_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 88
      - series: gpuacct_gpu_memory_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 70
      - series: gpuacct_gpu_sm_clock_hertz{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 1980e6
      - series: gpuacct_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 1
      - series: gpuacct_gpu_sw_thermal_seconds{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="3"}
        values: 600
      - series: gpuacct_peak_gpu_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="3"}
        values: 65
      - series: gpuacct_gpu_memory_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="3"}
        values: 95
      - series: gpuacct_gpu_sm_clock_hertz{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="3"}
        values: 1980e6
      - series: gpuacct_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="3"}
        values: 1
      - series: gpuacct_gpu_sw_thermal_seconds{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="4"}
        values: 600
      - series: gpuacct_peak_gpu_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="4"}
        values: 60
      - series: gpuacct_gpu_memory_temperature_celsius{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="4"}
        values: 60
      - series: gpuacct_gpu_sm_clock_hertz{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="4"}
        values: 1000e6
      - series: gpuacct_gpu_utilization_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="4"}
        values: 1
    alert_rule_test:
      - alertname: GpuacctThermalThrottling
        eval_time: 0m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "2", severity: warning}
            exp_annotations:
              summary: Heat has slowed GPU 2 on n1 for 10m 0s
              description: Check its cooling. `gpuacct 1` shows what it cost the job.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "3", severity: warning}
            exp_annotations:
              summary: Heat has slowed GPU 3 on n1 for 10m 0s
              description: Check its cooling. `gpuacct 1` shows what it cost the job.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "4", severity: warning}
            exp_annotations:
              summary: Heat has slowed GPU 4 on n1 for 10m 0s
              description: Check its cooling. `gpuacct 1` shows what it cost the job.

  - name: an AMD card's first link error and fault
    interval: 1m
    input_series:
      - series: gpuacct_gpu_xgmi_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0 1
      - series: gpuacct_gpu_driver_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0 1
    alert_rule_test:
      - alertname: GpuacctLinkErrors
        eval_time: 0m
        exp_alerts: []
      - alertname: GpuacctFaultOrReset
        eval_time: 0m
        exp_alerts: []
      - alertname: GpuacctLinkErrors
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: warning}
            exp_annotations:
              summary: A link on n1 had 1 errors during job 1
              description: Run `gpuacct 1`, which names the link.
      - alertname: GpuacctFaultOrReset
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: info}
            exp_annotations:
              summary: GPU 0 on n1 had a page fault or a reset during job 1
              description: Run `gpuacct 1`, which says which.

  - name: an XID, and ten minutes of heat
    interval: 1m
    input_series:
      - series: gpuacct_gpu_xid_errors{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 0 1
      - series: gpuacct_gpu_sw_thermal_seconds{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 599 600
      - series: gpuacct_gpu_hw_thermal_seconds{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 599 600
    alert_rule_test:
      - alertname: GpuacctXid
        eval_time: 0m
        exp_alerts: []
      - alertname: GpuacctXid
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: info}
            exp_annotations:
              summary: GPU 0 on n1 raised an XID during job 1
              description: Run `gpuacct 1`, which says whether the code or the hardware caused it.
      - alertname: GpuacctThermalThrottling
        eval_time: 0m
        exp_alerts: []
      - alertname: GpuacctThermalThrottling
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: warning}
            exp_annotations:
              summary: Heat has slowed GPU 0 on n1 for 10m 0s
              description: Check its cooling. `gpuacct 1` shows what it cost the job.
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "1", severity: warning}
            exp_annotations:
              summary: Heat has slowed GPU 1 on n1 for 10m 0s
              description: Check its cooling. `gpuacct 1` shows what it cost the job.

  - name: a GPU falls silent under a running job, but not because its job ended
    interval: 1m
    input_series:
      - series: gpuacct_job_running{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1"}
        values: 1x20
      - series: gpuacct_job_running{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="2"}
        values: 0x20
      - series: gpuacct_gpu_coverage_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 1x20
      - series: gpuacct_gpu_coverage_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 1x20
      - series: gpuacct_gpu_coverage_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 1x20
      - series: gpuacct_gpu_coverage_ratio{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="2",gpu="3"}
        values: 1x20
      - series: gpuacct_current_gpu_power_watts{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="0"}
        values: 90x4 stale
      - series: gpuacct_current_gpu_power_watts{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="1"}
        values: 90x20
      - series: gpuacct_current_gpu_memory_used_bytes{instance="n1:9100",cluster="lab",node="n1",attempt="0",job_id="1",gpu="2"}
        values: 0x20
    alert_rule_test:
      - alertname: GpuacctGpuSilent
        eval_time: 9m
        exp_alerts: []
      - alertname: GpuacctGpuSilent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: "n1:9100", cluster: "lab", node: "n1", attempt: "0", job_id: "1", gpu: "0", severity: critical}
            exp_annotations:
              summary: GPU 0 on n1 does not answer under job 1
              description: It is lost, the driver hangs, or `gpuacct driver release` is in force. Run `gpuacct devices` on the node.
