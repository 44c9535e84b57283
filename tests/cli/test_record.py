import threading

import kuberay_nb as kn
from kuberay_nb._cli.main import main
from tests.support.waiting import eventually


def test_record_ends_with_its_cluster_and_refuses_the_next_of_that_name(k8s, tmp_path, capsys):
    # No node takes this head, so no Ray starts.
    spec = kn.ClusterSpec("brief", head=kn.Head(cpu=900))
    cluster, file = k8s.launch(spec, check=False), tmp_path / "run.sqlite"
    command = ["record", "brief", str(file), "--sandbox", "-n", k8s.namespace]

    def delete_once_recorded():
        eventually(file.exists)
        cluster.delete()

    deleter = threading.Thread(target=delete_once_recorded)
    deleter.start()
    assert main(command) == 0
    deleter.join()
    assert "brief has gone" in capsys.readouterr().out
    assert 'data-phase="deleted"' in kn.replay(file)._repr_html_()
    k8s.launch(spec, check=False)
    assert main(command) == 2
    assert "another cluster named 'brief'" in capsys.readouterr().err
