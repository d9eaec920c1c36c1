"""Who is on call, from calendars and PagerDuty."""
