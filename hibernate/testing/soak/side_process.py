"""What a soak worker's side processes import in place of the agents' modules. Importing it joins the soak."""

from hibernate.testing.soak.worker import join

join()
