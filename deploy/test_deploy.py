"""Checks the deployment files as far as is possible without a container engine. `make check-deploy` runs this.

The chart goes to a real kube-apiserver, the Dockerfile's steps run in a fresh folder, and the service that they
install runs with what the chart would give it. No image is built, and no pod runs.
"""

import base64
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness.fleet import Process, Redis, Service, free_port
from mask_service.server.settings import parse_settings

DEPLOY = Path(__file__).parent
INSTALL_FOLDER = "/opt/maskwire"
RESOLVE_TO_LOOPBACK = """
import socket
real = socket.getaddrinfo
socket.getaddrinfo = lambda host, *a, **k: real("127.0.0.1", {port}, **k) if host == "masks" else real(host, *a, **k)
"""
# What the vLLM plug-in does with the worker's variables as it starts.
PLUG_IN_START = """
import sys
from transformers import AutoTokenizer
from gen_client.integrations.serving.startup import start_client
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
start_client(tokenizer, None, len(tokenizer)).close()
"""
VARIANTS = {
    "default": ["exampleWorker.enabled=true", "exampleWorker.image=worker"],
    "mutual-tls": [
        "tls.existingSecret=server-tls",
        "tls.mutual=true",
        "redis.mode=external",
        "redis.external.existingSecret=redis-url",
        "redis.external.otherPorts={26379}",
        "exampleWorker.enabled=true",
        "exampleWorker.image=worker",
        "exampleWorker.tlsSecret=client-tls",
    ],
    "bare": [
        "auth.enabled=false",
        "tls.enabled=false",
        "auth.allowInsecure=true",
        "redis.mode=none",
        "autoscaling.enabled=false",
    ],
}


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Etcd(Process):
    def __init__(self, folder):
        self.url = f"http://127.0.0.1:{free_port()}"
        peer = f"http://127.0.0.1:{free_port()}"
        client_flags = [f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"]
        peer_flags = [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        super().__init__(
            ["etcd", f"--data-dir={folder}/etcd", *client_flags, *peer_flags, f"--initial-cluster=default={peer}"]
        )

    def is_ready(self):
        return "ready to serve client requests" in self.output()


class Cluster(Process):
    """An API server with no nodes. Its commands name their own kubeconfig, so they reach no other cluster."""

    def __init__(self, folder, etcd):
        port, token, key = free_port(), os.urandom(16).hex(), folder / "accounts.key"
        run("openssl", "genrsa", "-out", key, "2048")
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/apiserver.crt"}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "check",
            "clusters": [{"name": "check", "cluster": server}],
            "users": [{"name": "check", "user": {"token": token}}],
            "contexts": [{"name": "check", "context": {"cluster": "check", "user": "check"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        self.kubectl = ("kubectl", f"--kubeconfig={folder}/kubeconfig", f"--cache-dir={folder}/cache")
        self.helm = ("helm", f"--kubeconfig={folder}/kubeconfig")
        flags = {
            "etcd-servers": etcd.url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": folder,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": "https://127.0.0.1",
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/24",
        }
        super().__init__(["kube-apiserver", *(f"--{flag}={value}" for flag, value in flags.items())])

    def is_ready(self):
        return subprocess.run([*self.kubectl, "get", "--raw=/readyz"], capture_output=True).returncode == 0

    def add_restricted_namespace(self, namespace):
        levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": levels}}
        run(*self.kubectl, "apply", "--filename=-", input=json.dumps(manifest))

    def install(self, namespace, values):
        """Install or upgrade the chart as `masks`."""
        self.add_restricted_namespace(namespace)
        values = [f"--set={value}" for value in ["image.repository=maskwire", *values]]
        run(*self.helm, "upgrade", "--install", "masks", DEPLOY / "chart", f"--namespace={namespace}", *values)

    def get(self, namespace, name):
        return json.loads(run(*self.kubectl, "get", name, f"--namespace={namespace}", "--output=json"))

    def container(self, namespace, name):
        """The workload's container, with its environment as the kubelet would resolve it."""
        [container] = self.get(namespace, name)["spec"]["template"]["spec"]["containers"]
        env = {}
        for variable in container.get("env", []):
            if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
                encoded = self.get(namespace, f"secret/{secret['name']}")["data"][secret["key"]]
                variable["value"] = base64.b64decode(encoded).decode()
            env[variable["name"]] = variable["value"]
        return container | {"env": env}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with Etcd(folder) as etcd, Cluster(folder, etcd) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that the Dockerfile's build stage fills."""
    source, folder = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("image") / "maskwire"
    for line in (DEPLOY / "Dockerfile").read_text().split("\nFROM ")[1].splitlines():
        instruction, *words = shlex.split(line.replace(INSTALL_FOLDER, str(folder))) or [""]
        if instruction == "COPY" and words[-1] == "./":
            for name in words[:-1]:
                shutil.copy(DEPLOY.parent / name, source)
        elif instruction == "COPY":
            ignored = shutil.ignore_patterns("*.so", "__pycache__")
            shutil.copytree(DEPLOY.parent / words[0], source / words[1], ignore=ignored)
        elif instruction == "RUN":
            run(sys.executable if words[0] == "python" else words[0], *words[1:], cwd=source)
    shutil.rmtree(source)
    return folder


@pytest.mark.parametrize("variant", VARIANTS)
def test_chart_installs_at_the_restricted_level(cluster, variant):
    cluster.install(variant, VARIANTS[variant])
    # A workload that breaks the level draws only a warning, which Helm does not heed.
    manifest = run(*cluster.helm, "get", "manifest", "masks", f"--namespace={variant}")
    cluster.add_restricted_namespace(f"{variant}-strict")
    strict = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", f"--namespace={variant}-strict"]
    run(*cluster.kubectl, "create", *strict, "--filename=-", input=manifest)
    assert cluster.get(variant, "service/masks")["spec"]["clusterIP"] == "None"


def test_upgrade_keeps_the_secrets(cluster):
    cluster.install("upgraded", [])
    before = cluster.container("upgraded", "deployment/masks")["env"]
    certificate = cluster.get("upgraded", "secret/masks-tls")["data"]
    cluster.install("upgraded", ["flags.max-batch-rows=2000000"])
    after = cluster.container("upgraded", "deployment/masks")
    assert len(before["MASK_SERVICE_TOKEN"]) == 40
    assert after["env"] == before
    assert cluster.get("upgraded", "secret/masks-tls")["data"] == certificate
    assert "--max-batch-rows=2000000" in after["args"]


def render(*values):
    """The chart's objects by kind and name, without a cluster."""
    flags = [f"--set={value}" for value in ["image.repository=maskwire", *values]]
    objects = yaml.safe_load_all(run("helm", "template", "masks", DEPLOY / "chart", "--kube-version=1.27", *flags))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects if each}


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["tls.enabled=false"], "in the clear"),
        (["auth.enabled=false"], "any client"),
        (["tls.mutual=true"], "tls.mutual needs"),
        (["resources.limits.memory=4Gi"], "below the"),
        (["resources.limits.memory=8G", "flags.max-cache-bytes=1GiB"], "below the"),
    ],
)
def test_chart_refuses_what_is_unsafe(values, reason):
    with pytest.raises(AssertionError, match=reason):
        render(*values)


def test_cert_manager_issues_the_secret_that_is_mounted():
    objects = render("tls.issuerRef.name=my-ca", "tls.mutual=true")
    certificate = objects["Certificate/masks"]["spec"]
    assert "masks" in certificate["dnsNames"]
    assert "Secret/masks-tls" not in objects
    volumes = objects["Deployment/masks"]["spec"]["template"]["spec"]["volumes"]
    assert {"name": "tls", "secret": {"secretName": certificate["secretName"]}} in volumes


@pytest.mark.parametrize(
    "values",
    [
        [],
        ["flags.max-compile-bytes=null"],
        ["processes=3", "flags.max-cache-bytes=2147483648", "flags.drain-seconds=90"],
    ],
)
def test_memory_and_shutdown_follow_from_the_services_own_settings(values):
    deployment = render(*values)["Deployment/masks"]["spec"]
    pod = deployment["template"]["spec"]
    [container] = pod["containers"]
    settings = parse_settings(container["args"])
    mib = {name: value / 2**20 for name, value in vars(settings.limits).items()}
    workers = settings.compile_workers * (64 + mib["max_compile_bytes"])
    process = 128 + 1.25 * (mib["max_cache_bytes"] + mib["max_vocabulary_bytes"]) + mib["max_pending_bytes"] + workers
    assert container["resources"]["limits"]["memory"] == f"{128 + settings.processes * process:.0f}Mi"

    serves_on = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert min(serves_on, deployment["minReadySeconds"]) > 30
    assert pod["terminationGracePeriodSeconds"] > serves_on + settings.drain_seconds


def test_image_has_no_torch(installed):
    packages = {package["name"] for package in json.loads(run(installed / "bin/pip", "list", "--format=json"))}
    assert "maskwire" in packages
    assert not packages & {"torch", "transformers"}


def test_installed_service_serves_the_example_worker_with_the_rendered_arguments(cluster, installed, tmp_path):
    cluster.install("running", VARIANTS["default"])
    cache = cluster.container("running", "deployment/masks-redis")
    masks = cluster.container("running", "deployment/masks")
    worker = cluster.container("running", "deployment/masks-example")

    cache_arguments = [part.replace("$(REDIS_PASSWORD)", cache["env"]["REDIS_PASSWORD"]) for part in cache["args"]]
    with Redis(*cache_arguments) as redis:
        # Only the addresses change, to stay on loopback.
        flags = dict(argument.removeprefix("--").split("=", 1) for argument in masks["args"])
        assert flags["health-listen"].endswith(f":{masks['readinessProbe']['grpc']['port']}")
        flags = {name.replace("-", "_"): value for name, value in flags.items()}
        flags |= {name: f"127.0.0.1:{free_port()}" for name in flags if name.endswith("listen")} | {"redis": redis.url}
        for name, encoded in cluster.get("running", "secret/masks-tls")["data"].items():
            (tmp_path / name).write_bytes(base64.b64decode(encoded))
        flags |= {name: tmp_path / Path(flags[name]).name for name in ("tls_cert", "tls_key")}
        with Service(command=[installed / "bin/mask-service"], env=masks["env"], **flags) as service:
            with grpc.insecure_channel(flags["health_listen"]) as channel:
                probe = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
            assert probe.status == health_pb2.HealthCheckResponse.SERVING

            # The worker keeps the Service's name, which the certificate must have.
            env = worker["env"] | {"HOME": str(Path.home()), "MASKWIRE_TLS_CA": str(tmp_path / "ca.crt")}
            script = RESOLVE_TO_LOOPBACK.format(port=service.target.rpartition(":")[2]) + PLUG_IN_START
            assert worker["command"] == ["vllm", "serve"]
            run(sys.executable, "-c", script, worker["args"][0], env=os.environ | env)
            assert service.metric("maskwire_rows_total") > 0
        assert "maskwire:" in run("redis-cli", "-p", redis.port, "-a", cache["env"]["REDIS_PASSWORD"], "--scan")


def test_compose_file_is_valid():
    env = os.environ | {"MASK_SERVICE_TOKEN": "secret"}
    compose = json.loads(run("docker-compose", f"--file={DEPLOY}/compose.yaml", "config", "--format=json", env=env))
    assert compose["services"]["masks-1"]["environment"]["MASK_SERVICE_TOKEN"] == "secret"
