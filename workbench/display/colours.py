"""The neutral colours of still pictures."""

GREY, INK, QUIET, EDGE, TINT = "#7b8494", "#222222", "#636a75", "#aab0ba", "#f5f6f8"
ALARM, ALARM_TINT = "#c5221f", "#fcefee"
