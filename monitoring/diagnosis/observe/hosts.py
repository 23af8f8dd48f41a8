"""The task's RDMA ports, pods and nodes."""

import numpy as np

from monitoring.catalogue import anomalies, rdma, system
from monitoring.catalogue.types import Signal
from monitoring.diagnosis.arrays import divide
from monitoring.diagnosis.observe.gpus import Reader
from monitoring.diagnosis.run import Hosts, Place, Ports, Readings
from monitoring.series.formulas import aligned
from monitoring.series.frame import Frame, Window


def port_name(device: str, port: str) -> str:
    return device if port in ("", "1") else f"{device}:{port}"


def _readings(frame: Frame) -> Readings:
    places = (
        Place(row.node, row.pod, device=port_name(row.device, row.port)) for row in frame.rows
    )
    return Readings(tuple(places), frame.values)


def observe_ports(reader: Reader, window: Window) -> Ports:
    def read(signal: Signal) -> Readings:
        return _readings(reader.held(signal, window))

    errors = read(anomalies.RDMA_ERRORS)
    return Ports(
        # On one node, RDMA carries no collectives.
        transmit=read(rdma.TRANSMIT) if len(reader.placements.by_node) > 1 else Readings(),
        link_up=read(rdma.LINK_UP),
        errors=Readings(errors.places, errors.values / window.step),
        pause_sent=read(rdma.PAUSE_SENT),
        pause_received=read(rdma.PAUSE_RECEIVED),
    )


def observe_hosts(reader: Reader, window: Window) -> Hosts:
    def read(signal: Signal) -> Readings:
        return _readings(reader.held(signal, window))

    cpu_share = Readings()
    if (limit := reader.held(system.POD_CPU_LIMIT, window)).rows:
        used = aligned(limit, reader.held(system.POD_CPU, window))
        cpu_share = Readings(_readings(limit).places, 100 * divide(used, limit.values))
    disk, nfs = read(system.DISK_WRITE), read(system.NFS_WRITE)
    return Hosts(
        cpu_throttled=read(system.CPU_THROTTLING),
        cpu_share=cpu_share or read(system.NODE_CPU_PERCENT),
        io_wait=read(system.IO_PRESSURE),
        written=Readings(disk.places + nfs.places, np.concatenate([disk.values, nfs.values])),
        pod_memory_share=read(system.POD_MEMORY_PERCENT),
        node_memory_share=read(system.NODE_MEMORY_PERCENT),
        disk_share=read(system.FILESYSTEM_USED),
    )
