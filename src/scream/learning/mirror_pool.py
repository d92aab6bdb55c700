"""What the paper's learners share: a pool of mirror descents, run by the kernel that suits the regulariser."""

from typing import Any

from numpy.typing import ArrayLike

from scream._checks import Array
from scream._compile import bind
from scream._state import leaves
from scream.learning import descents, entropic
from scream.learning.descents import Descents
from scream.learning.domains import Domain, geometry
from scream.learning.learner import CompiledLearner, Round
from scream.learning.mirrors import CustomMirror, Mirror, mirror_step, norm_of
from scream.learning.pool import Members, report_promises
from scream.learning.projections import region
from scream.learning.tuning import checked_promises


class MirrorPool(CompiledLearner):
    _REVISION = 2

    def _fill(
        self,
        domain: Domain,
        mirror: Mirror,
        start: ArrayLike | None,
        step_sizes: Array,
        horizon: int | None,
        gradient_bound: float | None,
        **settings: Any,
    ) -> None:
        norm, first = norm_of(mirror, domain), self._begin_at(domain, start)
        if mirror == "entropic" and not (first > 0).all():
            raise ValueError("start must be above 0 in every entry: entropic descent never leaves a zero")
        promised = checked_promises(horizon, gradient_bound)
        self._mirror, self._given = mirror, {**self._given, **promised}
        pool = descents.descents(region(geometry(domain)), first, step_sizes, norm=norm, **promised, **settings)
        self._start(domain, entropic.entropic(pool) if mirror == "entropic" else pool)

    @property
    def _pool(self) -> Descents:
        pool: Descents = self._state.pool if self._mirror == "entropic" else self._state
        return pool

    def _view(self) -> Members:
        return descents.members(self._pool)

    def _is_compiled(self) -> bool:
        return not isinstance(self._mirror, CustomMirror) and super()._is_compiled()

    def _whole(self) -> Round:
        return bind(entropic.learn if self._mirror == "entropic" else descents.learn, self._state, self._pool.decision)

    def _in_stages(self) -> Round:
        if self._mirror == "entropic":
            raise ValueError('mirror="entropic" cannot use a projection of your own; give a scream.CustomMirror')
        pool = self._pool
        begin, adopt = bind(descents.begin, pool, pool.decision), bind(descents.adopt, pool, 1.0)
        check = bind(descents.check, pool, pool.decision)

        def staged(gradient: Array) -> int:
            if scale := begin(gradient):
                for i, step in enumerate(scale * pool.step_sizes):
                    pool.proposals[i] = mirror_step(self._mirror, self.domain, pool.points[i], step * pool.summed)
                adopt(scale)
            return int(check(gradient))

        return staged

    def _report(self) -> None:
        report_promises(self._pool.promised, self._pool.now)

    def _migrate(self, revision: int, stored: dict[str, Array], portable: dict[str, Array]) -> None:
        """Revision 1 had one flat state for every regulariser. The algorithm is the same, so this is exact."""
        for name, part in leaves(self._state, "persistent"):
            part[...] = stored["traces" if name == "logs" else name.removeprefix("pool/")]
