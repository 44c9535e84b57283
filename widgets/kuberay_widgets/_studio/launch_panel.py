"""The one click that starts to cost money, and the question before it."""

from __future__ import annotations

from kuberay_nb import ClusterSpec, Connection, check
from kuberay_nb._core.wording import counted
from kuberay_nb._views.markup import Content, context_and_namespace, muted, notice, tag
from kuberay_nb._views.preflight import FIT_CODES
from kuberay_nb._views.studio import launch_question
from kuberay_widgets._boxes import focus, pane, row
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._studio.confirmation import Confirmation
from kuberay_widgets._studio.fit_panel import fit_notice
from kuberay_widgets._studio.part import Part, tick
from kuberay_widgets._studio.session import Review, Session


class LaunchPanel(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._launch = self._button("Launch…", "launch", self._ask, "primary")
        self._connect = self._button(
            "Connect first", "go to Connect", lambda: session.go("Connect"), "primary"
        )
        self._move = self._button("Use the connection's", "change the namespace", self._leave)
        self._where, self._outcome = Pane(), Pane()
        self._fit: Pane | None = None
        self._where.add_class("krn-studio-grow")
        self._confirmation = Confirmation(session, "spec", "k8s")
        bar = row(self._where, self._move, self._connect, self._launch, look="footer")
        self.children = (bar, self._confirmation, self._progress, self._banner, self._outcome)
        session.observe(lambda _change: self._forgive("launch"), ["spec", "k8s"])

    def draw(self) -> None:
        spec, k8s = self._session.spec, self._session.k8s
        elsewhere = k8s is not None and spec.namespace not in (None, "", k8s.namespace)
        if self._fit is not None:
            self._fit.show(_outlook(self._session.review))
        reveal(self._connect, k8s is None)
        reveal(self._launch, k8s is not None)
        reveal(self._move, elsewhere)
        self._launch.disabled = elsewhere or k8s is None
        if k8s is None:
            self._where.show(muted("Launching needs a connection."))
        elif elsewhere:
            named, ours = tag("b", spec.namespace), tag("b", k8s.namespace)
            self._where.show(
                ["The design names namespace ", named, "; the connection, ", ours, "."]
            )
        else:
            self._where.show(muted("To ", context_and_namespace(k8s.context, k8s.namespace)))

    def _leave(self) -> None:
        self._session.edit(lambda spec: spec.replace(namespace=None))
        focus(self._launch)

    def _ask(self) -> None:
        spec, k8s = self._session.spec, self._session.k8s
        if k8s is None or self._working.locked():
            return
        errors = sum(finding.severity == "error" for finding in check(spec))
        anyway = tick(f"Launch anyway, despite {counted(errors, 'error')}") if errors else None
        self._outcome.show(None)
        self._fit = pane(_outlook(self._session.review))
        self._confirmation.ask(
            launch_question(spec, k8s.context, k8s.namespace, self._session.cost(spec)),
            f"Launch {spec.name}",
            lambda: self._start(spec, k8s, checked=not errors),
            asked_by=self._launch,
            inputs=[self._fit],
            only_if=anyway,
        )

    def _start(self, spec: ClusterSpec, k8s: Connection, *, checked: bool) -> None:
        def work() -> None:
            if not self._session.follow(k8s, k8s.launch(spec, check=checked)):
                where = context_and_namespace(k8s.context, k8s.namespace)
                words = f"{spec.name} runs in ", where, ", which the Studio has since left."
                self._outcome.show(notice(words, tone="warn"))

        self._work("launch", f"Launching {spec.name}…", work)


def _outlook(review: Review | None) -> Content:
    """Room on the nodes does not help a design that a quota or a policy refuses."""
    found = review.report.findings if review and review.report else ()
    errors = [
        each.code for each in found if each.severity == "error" and each.code not in FIT_CODES
    ]
    words = f"Check shows {counted(len(errors), 'error')}: {', '.join(dict.fromkeys(errors))}."
    return fit_notice(review), notice(words, tone="bad") if errors else None
