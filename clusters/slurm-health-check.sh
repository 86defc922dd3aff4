#!/bin/sh
# A Slurm HealthCheckProgram that drains on evidence, and resumes only what it drained.
# In slurm.conf: HealthCheckProgram=/etc/slurm/slurm-health-check.sh and HealthCheckInterval=300
# A drain is ours if its reason starts with "orchestrator: ", as that of slurm-prolog.sh does too.
#
# /etc/default/orchestrator may set these, and PATH:
ORCHESTRATOR=orchestrator  # The program, like /opt/orchestrator/bin/orchestrator.
CLUSTER=                   # A cluster file.
CHECK_OPTIONS=             # More options of `orchestrator check`.

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin  # Slurm gives none.
settings=${ORCHESTRATOR_SETTINGS:-/etc/default/orchestrator}
[ -r "$settings" ] && command . "$settings"
node=${SLURMD_NODENAME:-$(hostname -s)}

log() {
    echo "orchestrator: $1" >&2
    logger -t orchestrator -- "$1" 2>/dev/null
}

# Slurm kills this script after 60 s.
line=$(timeout -k 2 50 "$ORCHESTRATOR" check --for slurm ${CLUSTER:+--cluster "$CLUSTER"} $CHECK_OPTIONS)
status=$?

# A Python that cannot start exits 1 too, so only the check's own words count.
case $status:$line in
    0:pass*) wanted=resume ;;
    1:fail:* | 1:inconclusive:*) wanted=drain ;;
    *)
        log "no verdict (status $status), so the node stays as it is: $line"
        exit 0
        ;;
esac

# Asked after the check, since somebody may have drained the node meanwhile.
if ! shown=$(scontrol show node "$node"); then
    log "scontrol does not show $node, so it stays as it is: $line"
    exit 0
fi
state=$(echo "$shown" | sed -n 's/^ *State=\([^ ]*\).*/\1/p')
reason=$(echo "$shown" | sed -n 's/^ *Reason=//p' | sed 's/ \[[^]]*@[^]]*\]$//')  # Less its [user@time].

case $state in
    *DOWN* | *FAIL* | *REBOOT*) owner=other ;;
    *DRAIN*) [ "${reason#orchestrator: }" != "$reason" ] && owner=us || owner=other ;;
    *) [ -z "$reason" ] && owner=nobody || owner=other ;;
esac

case $wanted:$owner in
    drain:nobody | drain:us)
        if [ "$reason" != "orchestrator: $line" ]; then
            log "draining $node: $line"
            scontrol update NodeName="$node" State=DRAIN Reason="orchestrator: $line"
        fi
        ;;
    resume:us)
        log "resuming $node: $line"
        scontrol update NodeName="$node" State=RESUME
        ;;
esac
