"""A model, its pool and the teacher, held in memory to pick again after every few answers."""

from collections.abc import Sequence
from dataclasses import replace

from lftl.annotation.answers import Answer
from lftl.annotation.ledger import distinct, unlabelled_rows, with_answers
from lftl.annotation.questions import Question
from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.loop.holdout import hold_out
from lftl.loop.outputs import outputs_on, pool_of
from lftl.loop.sample import picking_scope
from lftl.loop.scoring import score_pool
from lftl.loop.teacher_inputs import embedding_of, pseudo_labels, with_opinions
from lftl.store.checkpoint import SKIPPED, Checkpoint
from lftl.teacher.pseudo_labels import spaces_of


class Session:
    """Making one runs the passes that its pool still needs. `picks` then runs no model."""

    def __init__(self, checkpoint: Checkpoint, pool: Pool, recipe: Recipe, device: str) -> None:
        checkpoint, pool, recipe = picking_scope(checkpoint, pool, 1, recipe)
        outputs, self._spaces = outputs_on(checkpoint, pool, recipe, device), []
        if recipe.has_teacher:
            outputs = with_opinions(checkpoint, outputs, recipe, device)
            self._spaces = spaces_of(embedding_of(outputs), recipe)
        # With this recipe as its own, the embeddings count as current.
        self._checkpoint = replace(checkpoint, recipe=recipe) if self._spaces else checkpoint
        self._outputs, self._recipe, self._device = outputs, recipe, device

    def picks(self, answers: Sequence[Answer], count: int) -> Sequence[Question]:
        """Up to `count` questions, given these `answers` besides the checkpoint's own."""
        checkpoint, outputs, recipe = self._checkpoint, self._outputs, self._recipe
        classes, pool = checkpoint.model.classes, pool_of(outputs)
        # A class that was added since is not yet one of this model's.
        known = [a if a.label < len(classes) else a._replace(label=SKIPPED) for a in answers]
        labels = with_answers(checkpoint.labels, known, pool, classes, checkpoint.round + 1)
        if not (count := min(count, len(distinct(unlabelled_rows(labels, pool), pool.digests)))):
            return ()
        if recipe.has_teacher:
            teacher = pseudo_labels(checkpoint, outputs, labels, recipe, self._spaces)
            outputs = replace(outputs, consensus=teacher.probabilities, other=teacher.other)
        held_out, _ = hold_out(checkpoint, outputs, labels, recipe, self._device)
        checkpoint, outputs = (
            replace(checkpoint, labels=labels),
            replace(outputs, held_out=held_out),
        )
        return score_pool(checkpoint, outputs, None, count, 0, recipe, self._device).questions
