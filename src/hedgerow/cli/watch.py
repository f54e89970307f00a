"""hedgerow watch"""

import os
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hedgerow.cli import options
from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.core.quantities import DAY, HOUR, MINUTE

_SOURCE = "A log to follow, any flow file or folder, - for standard input, or an interface."


def _file(help_text: str) -> object:
    return Option(metavar="FILE", help=help_text)


def _save_memory() -> None:
    """For a small gateway. Neither setting has any effect once the libraries are imported."""
    # Polars' threads share their free memory, and soon give it back. A parent process that
    # imported Polars passes on Polars' own setting, so this one replaces what is there.
    os.environ["_RJEM_MALLOC_CONF"] = "narenas:1,dirty_decay_ms:300,muzzy_decay_ms:0"
    # Numba would load SciPy's BLAS, which no kernel uses.
    sys.modules.setdefault("scipy.linalg.cython_blas", None)  # type: ignore[arg-type]


@options.reads_flows
def watch(
    model: options.ModelPath,
    source: Annotated[str, Argument(metavar="SOURCE", help=_SOURCE)],
    reading: options.Reading,
    once: Annotated[bool, Option("--once", help="Stop at the end of the input.")] = False,
    state: Annotated[Path | None, _file("Keep the position, incidents and queues here.")] = None,
    allow: Annotated[Path | None, _file("The allow-list and device names, in TOML.")] = None,
    out: Annotated[Path | None, _file("Append the JSON lines here. Default: stdout.")] = None,
    mqtt: Annotated[
        str | None, Option(metavar="URL", help="mqtt://HOST[:PORT][/TOPIC], or mqtts:// for TLS.")
    ] = None,
    mqtt_credentials: Annotated[
        Path | None, _file("USERNAME:PASSWORD. Default: HEDGEROW_MQTT_USERNAME and _PASSWORD.")
    ] = None,
    mqtt_ca: Annotated[Path | None, _file("Trust this authority, not the system's.")] = None,
    mqtt_cert: Annotated[Path | None, _file("The client's certificate and key, in PEM.")] = None,
    syslog: Annotated[
        str | None, Option(metavar="ADDRESS", help="/dev/log, udp://HOST:PORT or tcp://HOST:PORT.")
    ] = None,
    home_assistant: Annotated[
        bool, Option("--home-assistant", help="Announce a problem sensor for each device.")
    ] = False,
    notify: Annotated[
        Path | None, _file("Apprise URLs, one to a line. Default: HEDGEROW_NOTIFY.")
    ] = None,
    notify_severity: Annotated[
        options.Severity, Option(help="Notify at once from this severity up.")
    ] = options.Severity.medium,
    digest: Annotated[
        str, Option(metavar="HH:MM|off", help="When the daily digest is sent, in local time.")
    ] = "07:00",
    page_url: Annotated[
        str | None,
        Option(metavar="URL", help="Where `hedgerow serve` is, for notifications to link to."),
    ] = None,
    metrics: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="For Prometheus: PORT on loopback, or HOST:PORT."),
    ] = None,
    queue_limit: Annotated[
        int, Option(metavar="N", min=1, help="Records kept for a destination that is away.")
    ] = 10_000,
    close_after: Annotated[
        int, Option(metavar="SECONDS", min=1, help="Close an incident that is quiet for so long.")
    ] = HOUR,
    interim: Annotated[
        int, Option(metavar="SECONDS", min=1, max=DAY, help="Judge a captured flow this often.")
    ] = MINUTE,
    local_net: options.LocalNets = None,
) -> None:
    """Follow a source of flows, and report incidents as JSON lines.

    SIGHUP reloads the model and the allow-list.
    """
    early: list[int] = []  # a SIGHUP while starting would otherwise end the process
    signal.signal(signal.SIGHUP, lambda number, _frame: early.append(number))
    _save_memory()
    from hedgerow.core.outputs import Output
    from hedgerow.gateway.delivery.broker import Broker
    from hedgerow.gateway.delivery.home_assistant import HomeAssistant
    from hedgerow.gateway.delivery.mqtt import MqttSink
    from hedgerow.gateway.delivery.sinks import JsonLinesSink, Sink
    from hedgerow.gateway.delivery.syslog import SyslogSink
    from hedgerow.gateway.metrics import Metrics, serving
    from hedgerow.gateway.records import INCIDENT_LOG
    from hedgerow.gateway.state import STATE_FILE
    from hedgerow.gateway.watcher import Watcher, WatchOptions

    inputs = [model, Path(source), *filter(None, [allow])]
    if state:
        Output(state, STATE_FILE).require_own([*inputs, *filter(None, [out])])
    if out and str(out) != "-":
        Output(out, INCIDENT_LOG).require_own(inputs)
    if not mqtt and (mqtt_credentials or mqtt_ca or mqtt_cert or home_assistant):
        raise InputError(
            "--mqtt-credentials, --mqtt-ca, --mqtt-cert and --home-assistant need --mqtt."
        )
    watch_options = WatchOptions(
        model,
        source,
        once=once,
        state=state,
        allow=allow,
        profile=reading.profile,
        names=reading.names or (),
        local_net=local_net or (),
        close_after=close_after,
        interim=interim,
        queue_limit=queue_limit,
    )
    with ExitStack() as stack:
        sinks: list[Sink] = [JsonLinesSink(out)]
        if syslog:
            sinks.append(stack.enter_context(closing(SyslogSink(syslog))))
        sensors = None
        if mqtt:
            broker = Broker.at(mqtt, mqtt_credentials, mqtt_ca, mqtt_cert)
            sinks.append(stack.enter_context(closing(MqttSink(broker))))
            if home_assistant:
                sensors = stack.enter_context(closing(HomeAssistant(broker)))
        if notify or os.environ.get("HEDGEROW_NOTIFY"):
            from hedgerow.gateway.delivery import notifications

            wishes = notifications.NotifyOptions.of(notify_severity.value, digest, page_url)
            urls = notifications.read_urls(notify)
            sinks += [notifications.NotificationSink(url, wishes) for url in urls]
        watcher = Watcher(watch_options, sinks, counters := Metrics(), stack, sensors)
        if metrics:
            stack.enter_context(serving(counters, metrics))
        signal.signal(signal.SIGHUP, lambda *_: setattr(watcher, "reload_asked", True))
        stack.callback(signal.signal, signal.SIGHUP, signal.SIG_IGN)  # Python's exit would reset it
        watcher.reload_asked |= bool(early)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(watcher, "stop_asked", True))
        log.info(f"Watching {source}.")
        watcher.run()
