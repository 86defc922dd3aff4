# Runs gpu-burn and DCGM's diagnostics, which must be installed on the nodes.
# These jobs have run only against stand-ins that print the tools' formats.
jobs:
  # gpu-burn exits 0 and calls a GPU OK even when its process has died, so the script looks for that itself.
  - name: gpu-burn
    workload: command
    timeout: 10m
    params:
      argv:
        - sh
        - -c
        - |
          report=$(gpu_burn 300); status=$?
          echo "$report"
          echo "faulty=$(echo "$report" | grep -c FAULTY)"
          case $report in *DIED*) exit 1;; esac
          exit $status
      once_per_node: true
      metrics:
        faulty: {pattern: '^faulty=(\d+)', counts_errors: true}
  # DCGM also says Fail for a setting or a busy GPU. The script prints the warnings last, because the end of the
  # output decides whether the node is at fault. It does not see skipped tests, which `orchestrator import` does.
  - name: dcgm
    workload: command
    timeout: 1h
    params:
      argv:
        - sh
        - -c
        - |
          report=$(dcgmi diag --run 3 --json); status=$?
          echo "$report"
          echo "$report" | grep '"warning'
          [ $status = 0 ] || exit $status
          ! echo "$report" | grep -q '"status" *: *"Fail"'
      once_per_node: true
