"""Plans questions that depend only on *when* each person had rows: cohorts, lapsed, last seen and the like.

The query is run on one imagined person, whose rows in each period may or may not exist. Each row of its
result then has an `events.Event`: the patterns of periods that bring it about. Sketches count the people of
an event. So no spelling is recognised as such, and whatever the periods alone can't tell is refused.

It reads only the query and the calendar, so nothing here bears on privacy.
"""
