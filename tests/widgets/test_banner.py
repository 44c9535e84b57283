import kuberay_nb as kn
from kuberay_widgets._base import Banner


def test_an_error_outlasts_the_click_that_started_its_work_but_not_a_later_success():
    banner = Banner()
    with banner.catching("open the file"), banner.catching("open the file"):
        raise kn.InvalidSpec("It is no manifest.")
    assert "It is no manifest." in banner.value
    with banner.catching("save the file"):
        pass
    assert "It is no manifest." in banner.value
    with banner.catching("open the file"):
        pass
    assert banner.value == ""
