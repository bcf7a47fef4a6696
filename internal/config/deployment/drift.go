package deployment

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// Drift says when a rule's stacks are checked, and what follows when one has drifted.
type Drift struct {
	// Schedule is a rate() or cron() expression of EventBridge Scheduler.
	Schedule string `yaml:"schedule" json:"schedule,omitempty"`
	// TimeZone is that of a cron(). It is UTC when empty.
	TimeZone string `yaml:"time_zone" json:"time_zone,omitempty"`
	// Remediate starts an ordinary deploy of a stack that has drifted.
	Remediate bool `yaml:"remediate" json:"remediate,omitempty"`
}

// DriftSchedule is a rule that has a schedule.
type DriftSchedule struct {
	Repository, Match string
	Drift
}

// ID stays the same when rules are reordered or the schedule changes.
func (d DriftSchedule) ID() string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(d.Repository+"\n"+d.Match)))
}

// DriftSchedules lists the rules that have a schedule.
func (c *Config) DriftSchedules() (all []DriftSchedule) {
	for _, r := range c.Rules {
		if r.Drift.Schedule != "" && len(c.Repositories) > 0 {
			all = append(all, DriftSchedule{Repository: cmp.Or(r.Repository, c.Repositories[0].Name), Match: r.Match, Drift: r.Drift})
		}
	}
	return all
}

// Remediates reports whether any rule corrects drift unasked.
func (c *Config) Remediates() bool {
	return slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.Drift.Remediate })
}

func (c checker) checkDrift(s section) {
	for i, rule := range c.Rules {
		if rule.Drift == (Drift{}) {
			continue
		}
		at := s.in("rules", i, "drift")
		hides := func(earlier Rule) bool {
			return (earlier.Repository == rule.Repository || len(c.Repositories) < 2) && (earlier.Match == rule.Match || earlier.Match == "**")
		}
		if j := slices.IndexFunc(c.Rules[:i], hides); j >= 0 {
			at.refuse("this would check no stack, because the earlier rule for %q takes them all: move this rule above it, or move drift into it", c.Rules[j].Match)
		}
		checkSchedule(at, &c.Rules[i].Drift)
	}
}

func checkSchedule(s section, d *Drift) {
	d.TimeZone = strings.TrimSpace(d.TimeZone)
	if _, err := LoadZone(d.TimeZone); err != nil {
		s.in("time_zone").refuse("%w", err)
	}
	if d.Schedule != "" {
		parsed, err := ParseSchedule(d.Schedule)
		if err != nil {
			s.in("schedule").refuse("%q is not a schedule: %w", d.Schedule, err)
			return
		}
		if d.Schedule = parsed.String(); !parsed.IsRate() {
			return
		}
	}
	if d.TimeZone != "" {
		s.in("time_zone").refuse("time_zone is for a cron() schedule: write one, or remove time_zone")
	}
}
