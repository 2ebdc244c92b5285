"""Settings, metrics, logs and several processes."""

import json
import os
import signal
import socket

import psutil
import pytest

from gen_client import GuideError, Json, MaskClient, Regex, TokenRejected
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService, wait_until
from mask_service import cli
from mask_service.server import metrics
from mask_service.server.settings import Endpoint, parse_settings


def test_flags_win_over_the_environment(monkeypatch):
    monkeypatch.setenv("MASK_SERVICE_LISTEN", "[::1]:7")
    monkeypatch.setenv("MASK_SERVICE_MAX_CACHE_BYTES", "2GiB")
    monkeypatch.setenv("MASK_SERVICE_ALLOW_INSECURE", "false")
    monkeypatch.setenv("MASK_SERVICE_MAX_STREAMS", "5")
    settings = parse_settings(["--max-streams", "6", "--processes", "auto"])
    assert (str(settings.listen), settings.allow_insecure) == ("[::1]:7", False)
    assert (settings.limits.max_cache_bytes, settings.limits.max_streams) == (2 << 30, 6)
    assert 1 <= settings.processes <= os.cpu_count()


@pytest.mark.parametrize(
    "flag",
    ["--listen=50051", "--max-streams=0", "--drain-seconds=nan", "--allow-insecure=no", "--max-message-bytes=3GiB"],
)
def test_a_bad_flag_is_named(flag, capsys):
    with pytest.raises(SystemExit):
        parse_settings([flag])
    assert f"argument {flag.partition('=')[0]}: " in capsys.readouterr().err


@pytest.mark.parametrize("processes", [1, 2])
def test_a_port_in_use_stops_the_start(service, processes):
    with pytest.raises(SystemExit, match=f"cannot listen on {service.target}"):
        cli.main([f"--listen={service.target}", f"--processes={processes}"])


@pytest.mark.parametrize(
    ("files", "processes"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_auto_processes_keep_to_the_containers_quota(files, processes, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr("mask_service.server.settings._CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert parse_settings(["--processes=auto"]).processes == processes


def test_metrics_on_every_address_take_ipv6_too(monkeypatch):
    hosts = []
    monkeypatch.setattr(metrics, "start_http_server", lambda _port, host, _registry: hosts.append(host))
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: True)
    for host in ("0.0.0.0", "127.0.0.1"):
        metrics.expose(Endpoint(host, 1))
    assert hosts == ["::", "127.0.0.1"]


def test_the_largest_settings_start_and_series_start_at_zero():
    with PatientService(max_message_bytes="2GiB", stream_seconds=1e9, processes=2, compile_workers=1) as service:
        assert service.samples("maskwire_refusals_total", kind="FAULT") == [0]
        assert service.samples("maskwire_redis_faults_total", fault="down") == [0]
        with MaskClient(byte_vocabulary(), target=service.target) as client:
            assert client.compile(Json({"type": "null"})).matcher().forced_text() == b"null"


def test_metrics_count_and_logs_hold_no_text():
    with PatientService(log_level="debug") as service, MaskClient(byte_vocabulary(), target=service.target) as client:
        guide = client.compile(Json({"const": "confidential"}))
        assert guide.matcher().allowed_tokens()
        with pytest.raises(TokenRejected):
            guide.matcher(prefix="confidential")
        with pytest.raises(GuideError):
            client.compile(Json({"properties": {"confidential": {"type": "confidential"}}}))
        with pytest.raises(GuideError):
            client.compile(Regex("[[confidential]("))

        assert service.metric("maskwire_rows_total") == 2
        # The first row came with its Compile.
        assert service.metric("maskwire_request_seconds_bucket", method="Step", le="+Inf") == 1
        assert service.metric("maskwire_refusals_total", kind="BAD_GUIDE") == 2
        assert service.metric("maskwire_refusals_total", kind="TOKEN_REJECTED") == 1
        assert service.metric("maskwire_cache_lookups_total", tier="memory", item="source", result="miss") == 3
        assert service.metric("maskwire_streams") == 1
        assert service.metric("maskwire_memory_bytes", part="resident") > 1 << 20
        lines = [json.loads(line) for line in service.output().splitlines()]
        assert {"listening", "vocabulary_loaded", "refused"} == {line["event"] for line in lines}
        assert "confidential" not in service.output()


def test_several_processes_share_the_port(tokenizer, decodes_right):
    with PatientService(processes=2, compile_workers=1) as service:

        def serving():
            return [child for child in psutil.Process(service.process.pid).children() if child.children()]

        def all_have_served():
            with MaskClient(byte_vocabulary(), target=service.target) as client:
                assert client.compile(Json({"type": "null"})).matcher().allowed_tokens() == [ord("n")]
            return len({line["process"] for line in service.events("vocabulary_loaded")}) == 2

        wait_until(all_have_served)
        assert service.metric("maskwire_compile_seconds_count") == 2

        with MaskClient(tokenizer, target=service.target) as client:
            assert decodes_right(client, lambda: [process.kill() for process in serving()])
        wait_until(lambda: len(service.events("process_died")) == 2 and len(serving()) == 2)

        processes = serving()
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(20) == 0
        assert processes and not any(process.is_running() for process in processes)
