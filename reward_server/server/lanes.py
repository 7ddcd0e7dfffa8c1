"""Lanes: a port each, with its own default profiles and metrics."""

from reward_server.common.errors import UserError, quoted
from reward_server.engine.setup import Setup


def choose_lanes(setup: Setup, name: str | None) -> list[tuple[str, int]]:
    """Each lane with its port: all of them, or the one that `--port`, `--lane` or a launch script's variable picks."""
    defined, port = setup.settings.lanes, setup.settings.reward_port
    if name is not None and name not in defined:
        raise UserError(f"There is no lane {quoted(name)}. Use one of: {', '.join(defined)}.")
    ports = setup.script_ports if port is None else (port,)
    if name is None and not ports:
        taken = [lane.port for lane in defined.values() if lane.port]
        if len(set(taken)) < len(taken):
            raise UserError("Two lanes in the config file have the same port. Give each its own.")
        return [(name, lane.port) for name, lane in defined.items()]
    usual = "main" if "main" in defined else next(iter(defined))
    by_port = {lane.port: name for name, lane in reversed(defined.items()) if lane.port}
    return [(name or by_port.get(port, usual), port) for port in ports or [defined[name or usual].port]]
