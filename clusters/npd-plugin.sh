#!/bin/sh
# The script that npd-plugin.json has node-problem-detector run.
# Its arguments go to `orchestrator check`.
#
# /etc/default/orchestrator may set these, and PATH:
ORCHESTRATOR=orchestrator  # The program, like /opt/orchestrator/bin/orchestrator.
CLUSTER=                   # A cluster file.
CHECK_OPTIONS=             # More options of `orchestrator check`.

export PATH="${PATH:+$PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
settings=${ORCHESTRATOR_SETTINGS:-/etc/default/orchestrator}
[ -r "$settings" ] && command . "$settings"

line=$("$ORCHESTRATOR" check --for npd ${CLUSTER:+--cluster "$CLUSTER"} $CHECK_OPTIONS "$@")
status=$?

# A Python that cannot start exits 1 too, which would say that the node has a problem.
case $status:$line in
    0:pass* | 1:fail:* | 2:?*)
        echo "$line"
        exit "$status"
        ;;
esac
echo "error: orchestrator check gave no verdict (status $status)"
exit 2
