import re
import tomllib

import kubernetes_validate
import pytest
import yaml

from deploy.local.services import ROOT
from nextpage.config.settings import Settings


@pytest.fixture(scope="module")
def manifests(run_tool):
    return list(yaml.safe_load_all(run_tool("kustomize", "build", ROOT / "deploy/kubernetes")))


def filter_by_kind(manifests, kind):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def get_pod_templates(manifests):
    return [deployment["spec"]["template"] for deployment in filter_by_kind(manifests, "Deployment")]


def test_manifests_match_kubernetes_schema(manifests):
    assert {manifest["kind"] for manifest in manifests} >= {"Deployment", "Service", "ConfigMap"}
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.34", strict=True)


def test_each_role_uses_current_image_version(manifests):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    workers = [worker for pod in get_pod_templates(manifests) for worker in pod["spec"]["containers"]]
    assert sorted(worker["args"] for worker in workers) == [
        ["worker", "--role", role] for role in ("intake", "learn", "predict")
    ]
    assert {worker["image"] for worker in workers} == {f"nextpage:{version}"}


def test_every_worker_has_probes_and_resource_limits_and_is_unprivileged(manifests):
    for pod in get_pod_templates(manifests):
        (worker,) = pod["spec"]["containers"]
        assert worker["livenessProbe"]["httpGet"]["path"] == "/healthz"
        assert worker["readinessProbe"]["httpGet"]["path"] == "/readyz"
        assert worker["resources"]["limits"]["memory"] == "1536Mi"
        assert worker["resources"]["requests"]["cpu"]
        assert worker["securityContext"]["readOnlyRootFilesystem"]
        assert pod["spec"]["securityContext"]["runAsNonRoot"]


def test_services_select_predict_pods_on_default_ports(manifests):
    ports = set()
    for service in filter_by_kind(manifests, "Service"):
        selector = service["spec"]["selector"].items()
        (pod,) = [
            pod for pod in get_pod_templates(manifests) if selector <= pod["metadata"]["labels"].items()
        ]
        (worker,) = pod["spec"]["containers"]
        assert "predict" in worker["args"]
        port_by_name = {port["name"]: port["containerPort"] for port in worker["ports"]}
        ports |= {port_by_name[port["targetPort"]] for port in service["spec"]["ports"]}
    assert ports == {Settings.model_fields[name].default for name in ("port", "public_port")}


def test_config_map_has_valid_settings_and_secrets_are_only_referenced(manifests):
    (config,) = filter_by_kind(manifests, "ConfigMap")
    configured_settings = {
        name.removeprefix("NEXTPAGE_").lower(): value for name, value in config["data"].items()
    }
    assert configured_settings.keys() <= Settings.model_fields.keys() - {"redis", "token", "kafka_password"}
    Settings(**configured_settings)
    assert not filter_by_kind(manifests, "Secret")
    for pod in get_pod_templates(manifests):
        assert pod["spec"]["containers"][0]["envFrom"] == [
            {"configMapRef": {"name": config["metadata"]["name"]}},
            {"secretRef": {"name": "nextpage"}},
        ]


def test_workers_and_both_scrape_configurations_share_the_token(manifests):
    [job] = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())["scrape_configs"]
    monitor = yaml.safe_load((ROOT / "deploy/prometheus/pod-monitor.yaml").read_text())["spec"]
    [endpoint] = monitor["podMetricsEndpoints"]
    for pod in get_pod_templates(manifests):
        (worker,), labels = pod["spec"]["containers"], pod["metadata"]["labels"]
        secret_key = endpoint["authorization"]["credentials"]
        assert worker["env"] == [{"name": "NEXTPAGE_TOKEN", "valueFrom": {"secretKeyRef": secret_key}}]
        assert job["authorization"]["credentials_file"].endswith(f"/{secret_key['key']}")
        assert {"name": endpoint["port"], "containerPort": 6066} in worker["ports"]
        assert monitor["selector"]["matchLabels"].items() <= labels.items()
        assert labels[monitor["jobLabel"]] == job["job_name"]
        assert job["relabel_configs"][0]["regex"] == f"{labels['app.kubernetes.io/name']};{endpoint['port']}"


def test_jit_cache_is_writable_and_starts_with_the_kernels_of_the_image(manifests):
    [cache_directory] = set(re.findall(r"NUMBA_CACHE_DIR=(\S+)", (ROOT / "Dockerfile").read_text()))
    for pod in get_pod_templates(manifests):
        (worker,), (initializer,) = pod["spec"]["containers"], pod["spec"]["initContainers"]
        [mount] = initializer["volumeMounts"]
        assert initializer["image"] == worker["image"]
        assert initializer["command"] == ["cp", "-R", f"{cache_directory}/.", mount["mountPath"]]
        assert {"name": mount["name"], "mountPath": cache_directory} in worker["volumeMounts"]
        assert mount["name"] in [volume["name"] for volume in pod["spec"]["volumes"] if "emptyDir" in volume]


def test_service_link_variables_do_not_collide_with_settings(manifests):
    assert all(pod["spec"]["enableServiceLinks"] is False for pod in get_pod_templates(manifests))
    settings = {f"nextpage_{name}" for name in Settings.model_fields}
    for service in filter_by_kind(manifests, "Service"):
        assert f"{service['metadata']['name'].replace('-', '_')}_port" not in settings
