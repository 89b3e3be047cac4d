"""A small public-domain table, for the demo and the tutorial."""

from pathlib import Path

#: The world's earthquakes of magnitude 7 or more in each year from 1900 to 2006, as counted by the US Geological
#: Survey. It is the running example of Zucchini and MacDonald, "Hidden Markov Models for Time Series".
EARTHQUAKES = Path(__file__).with_name("earthquakes.csv")
