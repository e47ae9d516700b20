"""The default load. What its agents return and do never depends on timing, so two runs can be compared."""

from hibernate.tasks.adoption import adopted_modules

# Its plain helpers are to be saved, as a user's are.
adopted_modules.update((f"{__name__}.agents", f"{__name__}.services", f"{__name__}.world"))
