"""Follows the person through a query, and replaces every aggregate across people by a release.

Privacy argument: a relation is public, or each of its rows is computed from the rows of one person, whom
`Tracked.person` names, and from public or released tables. Each rule here keeps that true or refuses. So
removing a person removes that person's rows from a release's input and changes no other row, and clipping
each person's total then bounds the change whatever the SQL did before.
"""
