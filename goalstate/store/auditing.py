"""The store's methods for auditors."""

from goalstate.audit.verify import Verification, verify
from goalstate.audit.why import Why, explain
from goalstate.projections.links import Progress
from goalstate.store.base import Moment, StoreBase, moment
from goalstate.values import check_id


class Auditing(StoreBase):
    def why(self, dataset_id: str, subject: str | None = None, at: Moment | None = None) -> Why:
        """Explain a label, a dataset event given by its id or, with no subject, the summary."""
        subject = None if subject is None else check_id("the label", subject)
        return explain(self.log, check_id("dataset_id", dataset_id), subject, moment(at))

    def verify(self, progress: Progress | None = None) -> Verification:
        return verify(self.log, progress)
