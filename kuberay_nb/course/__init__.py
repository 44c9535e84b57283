"""What the lessons use: exercises that check themselves, a clean start, drills, an incident."""

from kuberay_nb.course._drills import Drill, drill, drills
from kuberay_nb.course._lessons import check, clean_up, incident, wait_until

__all__ = ["Drill", "check", "clean_up", "drill", "drills", "incident", "wait_until"]
