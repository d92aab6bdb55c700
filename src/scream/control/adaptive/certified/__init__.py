"""The stage that gives the default controller a regret bound. docs/regret.md has the theorem and its symbols."""
