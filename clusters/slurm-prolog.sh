#!/bin/sh
# A Slurm Prolog that keeps a job off a node with evidence against it.
# In slurm.conf: Prolog=/etc/slurm/slurm-prolog.sh
# slurm-health-check.sh resumes the node when it passes again.
#
# /etc/default/orchestrator may set these, and PATH:
ORCHESTRATOR=orchestrator  # The program, like /opt/orchestrator/bin/orchestrator.
CLUSTER=                   # A cluster file.
CHECK_OPTIONS=             # More options of `orchestrator check`.
PROLOG_OPTIONS=            # Those for the Prolog alone, like --active.

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin  # Slurm gives none.
settings=${ORCHESTRATOR_SETTINGS:-/etc/default/orchestrator}
# With `command`, a mistake in the file does not end this script, which would drain the node.
[ -r "$settings" ] && command . "$settings"
node=${SLURMD_NODENAME:-$(hostname -s)}

log() {
    echo "orchestrator: $1" >&2
    logger -t orchestrator -- "$1" 2>/dev/null
}

line=$(timeout -k 2 50 "$ORCHESTRATOR" check --for slurm ${CLUSTER:+--cluster "$CLUSTER"} $CHECK_OPTIONS $PROLOG_OPTIONS)
status=$?

# A Python that cannot start exits 1 too, so only the check's own words are evidence.
case $status:$line in
    0:pass*) exit 0 ;;
    1:fail:* | 1:inconclusive:*) log "$line" ;;
    *)
        log "no verdict (status $status), so the job may start: $line"
        exit 0
        ;;
esac

# Slurm would drain the node as "Prolog error", which nothing resumes. It keeps a reason that is already there.
if shown=$(scontrol show node "$node") && ! echo "$shown" | grep -Eq '^ *(Reason=|State=[^ ]*(DRAIN|DOWN|FAIL))'; then
    scontrol update NodeName="$node" State=DRAIN Reason="orchestrator: $line"
fi
exit 1
