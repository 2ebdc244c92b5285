"""Checks the deployment files as far as is possible without a container engine. `make check-deploy` runs this.

The chart goes to a real kube-apiserver, the Dockerfile's steps run in a fresh folder, and the service that they
install runs with what the chart would give it. No image is built, and no pod runs.
"""

import base64
import json
import os
import shlex
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import grpc
import openai
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness.chat_server import SERVE_COMMAND, ChatServer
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
import os, sys
from transformers import AutoTokenizer
from gen_client.integrations.serving.settings import read_settings
from gen_client.integrations.serving.startup import start_client
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
start_client(tokenizer, None, len(tokenizer), read_settings(os.environ).client_options).close()
"""
SERVE = "from gen_client.cli.main import main; raise SystemExit(main())"
WORKER = ["worker.enabled=true", "worker.image=worker", "worker.model=HuggingFaceTB/SmolLM2-135M-Instruct"]
OWN_SECRETS = ["auth.existingSecret=token", "redis.bundled.existingSecret=redis", "worker.existingSecret=key"]
VARIANTS = {
    "default": ["exampleWorker.enabled=true", "exampleWorker.image=worker", *WORKER],
    "mutual-tls": [
        "tls.existingSecret=server-tls",
        "tls.mutual=true",
        "redis.mode=external",
        "redis.external.existingSecret=redis-url",
        "redis.external.otherPorts={26379}",
        "exampleWorker.enabled=true",
        "exampleWorker.image=worker",
        "exampleWorker.tlsSecret=client-tls",
        *WORKER,
        "worker.tlsSecret=client-tls",
        "worker.httpsSecret=worker-tls",
        "worker.modelVolume.persistentVolumeClaim.claimName=models",
        "worker.flags.cache-bytes=2000000000",
        "worker.env[0].name=HF_HUB_OFFLINE,worker.env[0].value=yes",
    ],
    "bare": [
        "auth.enabled=false",
        "tls.enabled=false",
        "auth.allowInsecure=true",
        "redis.mode=none",
        "autoscaling.enabled=false",
        *WORKER,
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

    def mount(self, namespace, name, folder):
        """Writes the Secrets and ConfigMaps that the workload mounts under the folder, as the kubelet would."""
        pod = self.get(namespace, name)["spec"]["template"]["spec"]
        places = {mount["name"]: folder / mount["mountPath"][1:] for mount in pod["containers"][0]["volumeMounts"]}
        for volume in pod["volumes"]:
            files = {}
            if "secret" in volume:
                data = self.get(namespace, f"secret/{volume['secret']['secretName']}")["data"]
                files = {key: base64.b64decode(encoded).decode() for key, encoded in data.items()}
            elif "configMap" in volume:
                files = self.get(namespace, f"configmap/{volume['configMap']['name']}")["data"]
            places[volume["name"]].mkdir(parents=True)
            for key, text in files.items():
                (places[volume["name"]] / key).write_text(text)


def on_loopback(container, folder):
    """Its flags, with the files that `mount` wrote under the folder. Only the addresses change."""
    flags = dict(argument.removeprefix("--").split("=", 1) for argument in container["args"])
    flags = {name.replace("-", "_"): f"{folder}{value}" if value[0] == "/" else value for name, value in flags.items()}
    return flags | {name: f"127.0.0.1:{free_port()}" for name in flags if name.endswith("listen")}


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
    def secrets():
        names = ["secret/masks-tls", "configmap/masks-ca", "secret/masks-worker-tls", "configmap/masks-worker-ca"]
        envs = [cluster.container("upgraded", f"deployment/{name}")["env"] for name in ("masks", "masks-worker")]
        return [*envs, *(cluster.get("upgraded", name)["data"] for name in names)]

    cluster.install("upgraded", WORKER)
    before = secrets()
    cluster.install("upgraded", [*WORKER, "flags.max-batch-rows=2000000"])
    assert secrets() == before
    assert len(before[0]["MASK_SERVICE_TOKEN"]) == len(before[1]["MASKWIRE_API_KEY"]) == 40
    assert [data.keys() for data in before[2:]] == [{"tls.crt", "tls.key"}, {"ca.crt"}] * 2
    assert "--max-batch-rows=2000000" in cluster.container("upgraded", "deployment/masks")["args"]

    # The chart once kept the authority in the Secret, where the clients of that time still read it.
    moved = {"data": {"ca.crt": base64.b64encode(before[3]["ca.crt"].encode()).decode()}}
    run(*cluster.kubectl, "delete", "configmap/masks-ca", "--namespace=upgraded")
    with pytest.raises(AssertionError, match="masks-ca is gone"):
        cluster.install("upgraded", WORKER)
    run(*cluster.kubectl, "patch", "secret/masks-tls", "--namespace=upgraded", f"--patch={json.dumps(moved)}")
    cluster.install("upgraded", WORKER)
    assert secrets() == [*before[:2], before[2] | moved["data"], *before[3:]]


def test_helm_may_create_the_namespace(cluster):
    flags = ["--namespace=new", "--create-namespace", "--set=image.repository=maskwire"]
    run(*cluster.helm, "install", "masks", DEPLOY / "chart", *flags)
    assert cluster.get("new", "secret/masks-token")["data"]["token"]


def render(*values, secrets=(*OWN_SECRETS, "tls.issuerRef.name=my-ca")):
    """The chart's objects by kind and name, without a cluster."""
    flags = [f"--set={value}" for value in ["image.repository=maskwire", *secrets, *values]]
    objects = yaml.safe_load_all(run("helm", "template", "masks", DEPLOY / "chart", "--kube-version=1.27", *flags))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects if each}


def test_without_a_cluster_it_renders_the_same_or_names_the_secret_that_it_lacks():
    secrets = [*OWN_SECRETS, "tls.existingSecret=server-tls", "worker.httpsSecret=worker-tls"]
    assert render(*WORKER, secrets=secrets) == render(*WORKER, secrets=secrets)
    for lacking in secrets:
        with pytest.raises(AssertionError, match=f"would change at each render: set .*{lacking.partition('=')[0]}"):
            render(*WORKER, secrets=set(secrets) - {lacking})


def test_pod_monitors_name_the_pods_and_their_ports():
    assert not [name for name in render() if name.startswith("PodMonitor")]
    objects = render(*WORKER, "podMonitor.enabled=true", "podMonitor.labels.release=prometheus")
    for name, number in ("masks", 9090), ("masks-worker", 8000):
        monitor, pod = objects[f"PodMonitor/{name}"], objects[f"Deployment/{name}"]["spec"]["template"]
        [endpoint] = monitor["spec"]["podMetricsEndpoints"]
        assert monitor["metadata"]["labels"]["release"] == "prometheus"
        assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert {"name": endpoint["port"], "containerPort": number} in pod["spec"]["containers"][0]["ports"]
    certificate = objects["Certificate/masks-worker"]["spec"]
    assert endpoint["tlsConfig"]["serverName"] in certificate["dnsNames"]
    assert endpoint["tlsConfig"]["ca"]["secret"]["name"] == certificate["secretName"]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["tls.enabled=false"], "in the clear"),
        (["auth.enabled=false"], "any client"),
        (["tls.mutual=true"], "tls.mutual needs"),
        (["tls.existingSecret=tls", "resources.limits.memory=4Gi"], "below the"),
        (["tls.existingSecret=tls", "resources.limits.memory=8G", "flags.max-cache-bytes=1GiB"], "below the"),
    ],
)
def test_chart_refuses_what_is_unsafe(values, reason):
    with pytest.raises(AssertionError, match=reason):
        render(*values, secrets=OWN_SECRETS)


def test_cert_manager_issues_the_secret_that_is_mounted():
    objects = render("tls.mutual=true")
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


def ask_chat_worker(cluster, folder, resolving):
    worker = cluster.container("running", "deployment/masks-worker")
    command = [sys.executable, "-c", resolving + SERVE, "serve"]
    trust = ssl.create_default_context(cadata=cluster.get("running", "configmap/masks-worker-ca")["data"]["ca.crt"])
    with ChatServer(command=command, env=worker["env"], **on_loopback(worker, folder)) as server:
        # The client connects to loopback, and checks the certificate for the Service's name.
        hooks = {"request": [lambda request: request.extensions.update(sni_hostname="masks-worker.running")]}
        http = openai.DefaultHttpxClient(verify=trust, event_hooks=hooks, trust_env=False)
        client = openai.OpenAI(base_url=f"https://{server.address}/v1", api_key=server.key, http_client=http)
        messages, fields = [{"role": "user", "content": "Is it day?"}], {"structured_outputs": {"regex": "yes|no"}}
        answer = client.chat.completions.create(model=server.model, messages=messages, extra_body=fields)
    return answer.choices[0].message.content


def test_installed_service_serves_both_workers_with_the_rendered_arguments(cluster, installed, tmp_path):
    cluster.install("running", VARIANTS["default"])
    cache = cluster.container("running", "deployment/masks-redis")
    masks = cluster.container("running", "deployment/masks")
    worker = cluster.container("running", "deployment/masks-example")

    cache_arguments = [part.replace("$(REDIS_PASSWORD)", cache["env"]["REDIS_PASSWORD"]) for part in cache["args"]]
    with Redis(*cache_arguments) as redis:
        assert f"--health-listen=0.0.0.0:{masks['readinessProbe']['grpc']['port']}" in masks["args"]
        for name in "masks", "masks-example", "masks-worker":
            cluster.mount("running", f"deployment/{name}", tmp_path / name)
        flags = on_loopback(masks, tmp_path / "masks") | {"redis": redis.url}
        with Service(command=[installed / "bin/mask-service"], env=masks["env"], **flags) as service:
            with grpc.insecure_channel(flags["health_listen"]) as channel:
                probe = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
            assert probe.status == health_pb2.HealthCheckResponse.SERVING

            # The worker keeps the Service's name, which the certificate must have.
            resolving = RESOLVE_TO_LOOPBACK.format(port=service.target.rpartition(":")[2])
            authority = f"{tmp_path}/masks-example{worker['env']['MASKWIRE_TLS_CA']}"
            env = worker["env"] | {"HOME": str(Path.home()), "MASKWIRE_TLS_CA": authority}
            assert worker["command"] == ["vllm", "serve"]
            run(sys.executable, "-c", resolving + PLUG_IN_START, worker["args"][0], env=os.environ | env)
            assert (rows := service.metric("maskwire_rows_total")) > 0
            assert ask_chat_worker(cluster, tmp_path / "masks-worker", resolving) in ("yes", "no")
            assert service.metric("maskwire_rows_total") > rows
        assert "maskwire:" in run("redis-cli", "-p", redis.port, "-a", cache["env"]["REDIS_PASSWORD"], "--scan")


def test_compose_file_is_valid():
    env = os.environ | {"MASK_SERVICE_TOKEN": "secret"}
    compose = json.loads(run("docker-compose", f"--file={DEPLOY}/compose.yaml", "config", "--format=json", env=env))
    assert compose["services"]["masks-1"]["environment"]["MASK_SERVICE_TOKEN"] == "secret"
    assert "worker" not in compose["services"]


def test_the_compose_files_worker_runs_with_its_own_arguments():
    env = os.environ | {"MASK_SERVICE_TOKEN": "secret", "MASKWIRE_API_KEY": "key", "MODEL": WORKER[-1].split("=")[1]}
    command = ["docker-compose", f"--file={DEPLOY}/compose.yaml", "--profile=worker", "config", "--format=json"]
    worker = json.loads(run(*command, env=env))["services"]["worker"]
    assert f" AS {worker['build']['target']}\n" in (DEPLOY / "Dockerfile").read_text()
    *arguments, switch = worker["command"]
    with Service(env={"MASK_SERVICE_TOKEN": "secret"}) as service:
        flags = on_loopback({"args": arguments}, "") | {"target": service.target}
        with ChatServer(command=[*SERVE_COMMAND, switch], env=worker["environment"], **flags) as server:
            assert server.ask(None, "/v1/models")[1]["data"][0]["id"] == env["MODEL"]
        assert service.metric("maskwire_rows_total") > 0
