"""What the exporters of a node with 8 GPUs, 8 ports and 96 cores print, scaled from captures."""

import re


def large_node(shared):
    real = shared / "exporters/real"
    node = (real / "node-exporter-e2e.prom").read_bytes().decode()
    node = _repeat(node, "cpu", "0", map(str, range(96)))
    node = _repeat(node, "device", "mlx4_0", (f"mlx5_{n}" for n in range(8)), only="infiniband")
    dcgm = (real / "dcgm-a100-idle.prom").read_bytes().decode()
    return {"node": node, "dcgm": _repeat(dcgm, "gpu", "0", map(str, range(8)))}


def _repeat(text, label, model, values, only=""):
    """Replace the series that have `label` by copies of those where it is `model`."""
    values, lines = list(values), []
    for line in text.split("\n"):
        match = re.search(rf'[{{,]{label}="([^"]*)"', line)
        if not match or only not in line:
            lines.append(line)
        elif match[1] == model and 'port="2"' not in line:
            lines += [line[: match.start(1)] + value + line[match.end(1) :] for value in values]
    return "\n".join(lines) + "\n"
