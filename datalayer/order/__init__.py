"""Which record stands at which position, and on which side of a split.

All the arithmetic here is frozen. A change would make a resumed run repeat some records and skip others,
and would move records between training and held-out data. So it uses none of NumPy's random generators,
which may change between releases.
"""
