"""What the lessons use: exercises that check themselves, drills, and a recorded incident."""

from kuberay_nb.course._drills import Drill, drill, drills
from kuberay_nb.course._exercises import check, incident

__all__ = ["Drill", "check", "drill", "drills", "incident"]
