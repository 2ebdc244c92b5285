import contextlib
import uuid

import pytest
import redis as redis_py

from gen_client import Json, MaskClient, Regex, vocabulary_of
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService, Redis, SlowLink, free_port, wait_until
from harness.protocol import Stub
from maskwire_proto.v1 import mask_service_pb2 as pb


@pytest.fixture
def redis():
    with Redis() as redis, redis_py.Redis.from_url(redis.url) as redis.client:
        yield redis


def compiles(service):
    return service.metric("maskwire_compile_seconds_count")


def test_replicas_and_tokenizers_share_one_compile(redis, tokenizer, smol_tokenizer, cases):
    guide, other_guide = cases[0].guide, cases[1].guide
    with PatientService(redis=redis.url) as first, PatientService(redis=redis.url) as second:
        for each in (tokenizer, smol_tokenizer):
            with MaskClient(each, target=first.target) as client:
                client.compile(guide)
        with Stub(first.target) as stub:
            vocabulary_id = stub.put_vocabulary(vocabulary_of(tokenizer).message())
            row = pb.Row(guide_id=stub.compile(vocabulary_id, other_guide.message()), tokens=cases[1].tokens[:5])
            [state] = stub.step(vocabulary_id, row).rows[0].states
        assert compiles(first) == 2
        wait_until(lambda: len(redis.client.keys("*:program:*")) == 2)

        with Stub(second.target) as stub:
            assert stub.step(vocabulary_id, pb.Row(state=state.state)).rows[0].states[0] == state
        with MaskClient(smol_tokenizer, target=second.target) as client:
            assert client.compile(guide).matcher().allowed_tokens()
        assert compiles(second) == 0
        assert second.metric("maskwire_request_seconds_count", method="PutVocabulary") == 0
        assert min(map(redis.client.ttl, redis.client.scan_iter())) > 0


def test_costly_indices_are_shared_and_damage_changes_no_mask(redis, tokenizer, decodes_right):
    guide = Regex("[^aeiou]*([aeiou][^aeiou]*){0,3}")  # No kind of character is safe, so its walk skips nothing.
    expected = MaskClient(tokenizer).compile(guide).matcher().allowed_tokens()

    def use_a_new_replica(wait_for):
        with (
            PatientService(redis=redis.url) as service,
            MaskClient(tokenizer, target=service.target, prefetch_states=0) as client,
        ):
            matcher = client.compile(guide).matcher()
            wait_until(lambda: wait_for(service))
            assert matcher.allowed_tokens() == expected
            assert decodes_right(client)
            wait_until(lambda: redis.client.keys("*:indices:*"))
            return compiles(service)

    def asked_for_indices(result):
        return lambda service: service.metric("maskwire_cache_lookups_total", item="indices", result=result)

    first_compiles = use_a_new_replica(asked_for_indices("miss"))
    for key in redis.client.scan_iter():
        redis.client.expire(key, 1000)
    assert use_a_new_replica(asked_for_indices("hit")) == 0
    assert all(max(map(redis.client.ttl, redis.client.keys(f"*:{item}:*"))) > 1000 for item in ("indices", "source"))

    # Programs are swapped, vocabularies have the wrong type, and indices have a bit flipped.
    keys = redis.client.keys("*:source:*") + redis.client.keys("*:program:*")
    redis.client.mset(dict(zip(keys, reversed(redis.client.mget(keys)), strict=True)))
    for key in redis.client.keys("*:vocabulary:*"):
        redis.client.delete(key)
        redis.client.rpush(key, "a list")
    for key in redis.client.keys("*:indices:*"):
        damaged = {field: value[:-1] + bytes([value[-1] ^ 1]) for field, value in redis.client.hgetall(key).items()}
        redis.client.hset(key, mapping=damaged | {b"no position": b""})
    assert use_a_new_replica(asked_for_indices("hit")) == first_compiles


def test_redis_full_flushed_slow_or_down_changes_no_mask(redis, tokenizer, decodes_right):
    def fill():
        redis.client.config_set("maxmemory", 1)

    # Another vocabulary evicts the client's, so that the replica turns to Redis in the middle of the sequences.
    service = PatientService(redis=redis.url, redis_timeout_seconds=0.05, max_vocabularies=1)
    with service, Stub(service.target) as stub:
        for fault in (redis.client.flushall, fill, redis.freeze, redis.kill):
            faults = service.metric("maskwire_redis_faults_total")

            def evict_after(fault=fault):
                fault()
                stub.put_vocabulary(byte_vocabulary().message())

            with MaskClient(tokenizer, target=service.target) as client:
                assert decodes_right(client, evict_after)
                if fault != redis.client.flushall:
                    wait_until(lambda faults=faults: fails_again(client, service, faults))
            assert stub.is_serving()

        redis.start()
        with MaskClient(tokenizer, target=service.target) as client:
            wait_until(lambda: compile_new(client) and redis.client.keys("*:program:*"))
        assert service.events("redis_down")
        assert service.events("redis_up")


def compile_new(client):
    return client.compile(Json({"const": uuid.uuid4().hex}))


def fails_again(client, service, faults):
    compile_new(client)
    return service.metric("maskwire_redis_faults_total") > faults


def test_rediss_and_passwords_work_and_are_not_logged(certificates):
    port = free_port()
    tls = ["--tls-port", port, "--tls-cert-file", certificates.cert, "--tls-key-file", certificates.key]
    with Redis(*tls, "--tls-auth-clients", "no", "--requirepass", "hunter2") as redis:
        url = f"rediss://:hunter2@localhost:{port}?ssl_ca_certs={certificates.ca}"
        with (
            redis_py.Redis.from_url(redis.url, password="hunter2") as stored,
            PatientService(redis=url, log_level="debug") as right,
            PatientService(redis=url.replace("hunter2", "hunter3"), log_level="debug") as wrong,
        ):
            with MaskClient(byte_vocabulary(), target=wrong.target) as client:
                compile_new(client)
            assert wait_until(lambda: wrong.events("redis_down"))[0]["error"] == "AuthenticationError"
            assert not stored.keys()
            with MaskClient(byte_vocabulary(), target=right.target) as client:
                wait_until(lambda: compile_new(client) and stored.keys("*:program:*"))
            assert "hunter" not in right.output() + wrong.output()


def assert_shared(writer, reader, stores):
    """What one replica compiles, the other finds."""
    guides = [Json({"const": uuid.uuid4().hex}) for _ in range(24)]

    def stored():
        return sum(len(store.keys("*:source:*")) for store in stores)

    before, compiled = stored(), compiles(reader)
    for service in (writer, reader):
        with MaskClient(byte_vocabulary(), target=service.target) as client:
            for guide in guides:
                client.compile(guide)
        wait_until(lambda: stored() >= before + len(guides))
    assert compiles(reader) == compiled


def test_a_cluster_is_shared_and_a_plain_url_to_it_is_logged(tmp_path):
    with contextlib.ExitStack() as stack:
        buses = [free_port(), free_port()]
        flags = ["--cluster-enabled", "yes", "--requirepass", "hunter2", "--dir", tmp_path]
        nodes = [
            stack.enter_context(Redis(*flags, "--cluster-port", bus, "--cluster-config-file", f"{bus}.conf"))
            for bus in buses
        ]
        stores = [stack.enter_context(redis_py.Redis.from_url(node.url, password="hunter2")) for node in nodes]
        for half, store in enumerate(stores):
            store.execute_command("CLUSTER", "ADDSLOTS", *range(8192 * half, 8192 * (half + 1)))
        stores[0].execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, buses[1])
        wait_until(lambda: all("cluster_state:ok" in str(store.execute_command("CLUSTER", "INFO")) for store in stores))

        url = f"redis+cluster://:hunter2@127.0.0.1:{free_port()},127.0.0.1:{nodes[0].port}"
        with PatientService(redis=url) as first, PatientService(redis=url) as second:
            assert_shared(first, second, stores)
            assert all(store.keys() for store in stores)
            assert first.metric("maskwire_redis_faults_total") == 0
        with (
            PatientService(redis=nodes[0].url, redis_password="hunter2") as plain,
            MaskClient(byte_vocabulary(), target=plain.target) as client,
        ):
            assert wait_until(lambda: compile_new(client) and plain.events("redis_errors"))[0]["error"] == "MovedError"


def test_sentinels_lead_to_the_master_and_to_the_next(tmp_path):
    flags = ["--dir", tmp_path, "--repl-diskless-sync-delay", 0]
    with Redis(*flags) as master, Redis(*flags, "--replicaof", "127.0.0.1", master.port) as spare:
        stores = [redis_py.Redis.from_url(node.url) for node in (master, spare)]
        wait_until(lambda: stores[1].info()["master_link_status"] == "up")
        config = tmp_path / "sentinel.conf"
        config.write_text(
            f"requirepass hunter2\nsentinel monitor masks 127.0.0.1 {master.port} 1\n"
            "sentinel down-after-milliseconds masks 1000\n"
        )
        with Redis(config=[config, "--sentinel"]) as sentinel:
            url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/masks?sentinel_password=hunter2"
            with PatientService(redis=url) as first, PatientService(redis=url) as second:
                assert_shared(first, second, stores[:1])
                master.kill()
                wait_until(lambda: "+switch-master" in sentinel.output())
                assert_shared(first, second, stores[1:])
                assert "hunter" not in first.output()


def test_a_redis_that_answers_only_errors_is_logged(redis):
    redis.client.execute_command("ACL", "SETUSER", "barred", "on", ">hunter2", "-@all")
    with (
        PatientService(redis=redis.url.replace("//", "//barred:hunter2@")) as service,
        MaskClient(byte_vocabulary(), target=service.target) as client,
    ):
        wait_until(lambda: compile_new(client) and len(service.events("redis_errors")) == 2)
        assert {(line["of"], line["error"]) for line in service.events("redis_errors")} == {
            ("read", "NoPermissionError"),
            ("write", "NoPermissionError"),
        }
        assert not service.events("redis_up")
        redis.client.execute_command("ACL", "SETUSER", "barred", "+get", "+set", "+expire", "+hgetall", "~*")
        wait_until(lambda: compile_new(client) and redis.client.keys("*:program:*") and service.events("redis_up"))


def test_a_handshake_that_outlasts_a_requests_wait_still_finishes(redis):
    """A round trip takes 80 ms, and a request waits for 200. A handshake and a command take four round trips."""
    with (
        SlowLink(redis.port, delay_seconds=0.04) as link,
        PatientService(redis=f"redis://{link.target}/1?client_name=a", redis_timeout_seconds=0.2) as service,
        MaskClient(byte_vocabulary(), target=service.target) as client,
    ):
        compile_new(client)
        link.drop_connections()

        def is_answered_in_time():
            late = service.metric("maskwire_redis_faults_total", fault="slow")
            compile_new(client)
            return service.metric("maskwire_redis_faults_total", fault="slow") == late

        wait_until(lambda: not is_answered_in_time() or link.drop_connections())
        with redis_py.Redis.from_url(redis.url, db=1) as store, PatientService(redis=f"{redis.url}/1") as near:

            def finds_a_program():
                guide, keys = Json({"const": uuid.uuid4().hex}), len(store.keys("*:source:*"))
                with MaskClient(byte_vocabulary(), target=near.target) as near_client:
                    near_client.compile(guide)
                wait_until(lambda: len(store.keys("*:source:*")) > keys)
                client.compile(guide)
                return service.metric("maskwire_cache_lookups_total", tier="redis", item="source", result="hit")

            assert wait_until(finds_a_program)
