"""Drafts a policy from the owner's files.

Privacy: no value, count or range from the rows goes into the policy outside a comment. The draft's shape
(types, and which columns are dimensions) does follow from the files, so it is the owner's to confirm.
"""

from chunks.drafting.draft import Draft, draft_policy

__all__ = ["Draft", "draft_policy"]
