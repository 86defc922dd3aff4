# The image for clusters/kuberay-rayjob.yaml. From the project's root:
#   docker build --file clusters/Dockerfile --tag registry.example/orchestrator:latest .
# The Ray version must be the manifest's rayVersion. torch's wheel brings CUDA and NCCL, and the node the driver.
FROM rayproject/ray:2.61.0-py312

# Without the verbs libraries NCCL falls back to sockets. torch.compile needs a C compiler.
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends libibverbs1 ibverbs-providers gcc g++ \
    && rm -rf /var/lib/apt/lists/*
USER ray

# For an older driver, pass a torch that was built for its CUDA: --build-arg TORCH=torch==2.7.0
ARG TORCH=torch==2.13.0
RUN pip install --no-cache-dir "$TORCH"

COPY --chown=ray pyproject.toml README.md /opt/orchestrator/
COPY --chown=ray orchestrator /opt/orchestrator/orchestrator
COPY --chown=ray jobs /opt/orchestrator/jobs
COPY --chown=ray clusters /opt/orchestrator/clusters
RUN pip install --no-cache-dir /opt/orchestrator

# NVIDIA's container runtime mounts NVML only for `utility`. Some clouds mount the driver in /usr/local/nvidia instead.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
