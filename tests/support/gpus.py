"""A GKE pool for each GPU in the catalogue."""

from gpuyard.hardware import Catalogue


def one_of_each_gpu():
    catalogue = Catalogue()
    machines = {
        machine.accelerator: machine.name for machine in map(catalogue.gce, catalogue.gce_names()) if machine.gpus
    }
    pools = {gpu: {"machineType": machine} for gpu, machine in machines.items()}
    pools |= {gpu: {"machineType": "n1-standard-8", "accelerator": gpu} for gpu in catalogue.attachable_gpu_names()}
    pools = {name: pool | {"capacity": "spot", "maxNodes": 2} for name, pool in pools.items()}
    pools["nvidia-h200-141gb"] |= {"capacity": "flex-start", "maxRun": "1d"}
    pools["nvidia-b200"] |= {"capacity": "reserved", "reservation": "ours", "zones": "us-central1-b"}
    pools["nvidia-rtx-pro-6000"] |= {"zones": "us-central1-b"}
    return pools
