from concurrent.futures import ThreadPoolExecutor

import pytest
from django.utils import timezone

from console.local import first_start
from console.local.folder import DataFolder
from console.local.programs import fill_once
from console.local.redis_server import redis_socket
from tasks.models import Cluster, Token


@pytest.fixture
def folder(tmp_path):
    return DataFolder(tmp_path)


def test_the_admin_has_no_password_and_a_revoked_token_stays_revoked(db, folder):
    admin = first_start.ensure_admin(folder)
    secret = folder.read("admin-token")
    assert not admin.has_usable_password()
    assert Token.find(secret).user == admin

    Token.objects.update(revoked_at=timezone.now())
    first_start.ensure_admin(folder)

    assert Token.find(folder.read("admin-token")) is None


def test_a_password_in_the_url_is_encrypted_and_never_goes_to_another_server(db):
    cluster = first_start.point_default_cluster_at("https://user-17:p%40ss@one.example/prom/")
    assert cluster.prometheus_url == "https://one.example/prom"
    assert cluster.prometheus_secrets == {"password": "p@ss"}

    assert first_start.point_default_cluster_at("https://one.example/prom").prometheus_secrets
    assert not first_start.point_default_cluster_at("https://two.example").prometheus_secrets


def test_a_cluster_that_was_given_its_own_prometheus_keeps_it(db, folder):
    folder.remember(prometheus_url="http://127.0.0.1:4000")
    cluster = Cluster.objects.create(name="renamed", prometheus_url="http://127.0.0.1:4000")
    assert first_start.cluster_on_local_prometheus(folder) == cluster

    Cluster.objects.update(name="default", prometheus_url="https://one.example")

    assert first_start.cluster_on_local_prometheus(folder) is None


@pytest.mark.parametrize("name", ["x" * 120, "my data", "50%?#"])
def test_a_folder_unfit_for_a_socket_gets_a_private_one_elsewhere(tmp_path, name):
    with redis_socket(DataFolder(tmp_path / name)) as socket:
        assert name not in str(socket)
        assert socket.parent.stat().st_mode & 0o077 == 0
    assert not socket.parent.exists()


def test_a_download_runs_once_for_all_who_ask_and_again_if_it_was_cut_short(tmp_path):
    runs = []

    def cut_short(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fill_once(tmp_path / "tool", "1", cut_short)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: fill_once(tmp_path / "tool", "1", runs.append), range(8)))

    assert runs == [tmp_path / "tool"]
    assert not (tmp_path / "tool/half").exists()
