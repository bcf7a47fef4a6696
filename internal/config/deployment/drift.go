package deployment

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // A small container has no zones of its own.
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

func checkDrift(c *Config, s section) {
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

const (
	// longest is Scheduler's limit on an expression.
	longestSchedule = 256
	day             = 24 * time.Hour
	slowestRate     = 3650 * day
)

// Schedule is one of EventBridge Scheduler's recurring expressions, rate() or cron().
// Only the forms that AWS documents are read, so that one file means the same on both engines.
type Schedule struct {
	text  string
	every time.Duration
	cron  *cron
}

// ParseSchedule reads an expression. Its errors say what to write instead.
func ParseSchedule(expression string) (Schedule, error) {
	expression = strings.TrimSpace(expression)
	form, body, opened := strings.Cut(expression, "(")
	body, closed := strings.CutSuffix(body, ")")
	form, fields := strings.ToLower(strings.TrimSpace(form)), strings.Fields(body)
	switch bare := strings.Fields(expression); {
	case len(expression) > longestSchedule:
		return Schedule{}, fmt.Errorf("it is over %d characters long", longestSchedule)
	case form == "rate" && closed:
		return parseRate(fields)
	case form == "cron" && closed && len(fields) == 5:
		return Schedule{}, fiveFields(fields)
	case form == "cron" && closed:
		c, err := parseCron(fields)
		return Schedule{text: "cron(" + strings.ToUpper(strings.Join(fields, " ")) + ")", cron: c}, err
	case form == "rate" && opened, form == "cron" && opened:
		return Schedule{}, errors.New("it does not end with a closing bracket: if it has a comma or a #, put it in quotes")
	case form == "at":
		return Schedule{}, errors.New("at() happens only once: use rate() or cron()")
	case !opened && len(bare) == 5:
		return Schedule{}, fiveFields(bare)
	case !opened && len(bare) == 6:
		return Schedule{}, fmt.Errorf("write it as cron(%s)", strings.Join(bare, " "))
	}
	return Schedule{}, errors.New("write rate(6 hours), or cron(0 6 * * ? *) for 06:00 every day")
}

func parseRate(fields []string) (Schedule, error) {
	if len(fields) != 2 {
		return Schedule{}, errors.New("a rate is a number and a unit, as in rate(6 hours)")
	}
	name := strings.TrimSuffix(strings.ToLower(fields[1]), "s")
	unit := map[string]time.Duration{"minute": time.Minute, "hour": time.Hour, "day": day}[name]
	n, err := strconv.ParseUint(fields[0], 10, 31)
	switch {
	case unit == 0:
		return Schedule{}, fmt.Errorf("%q is not a unit: use minutes, hours or days", fields[1])
	case err != nil || n == 0 || time.Duration(n) > slowestRate/unit:
		return Schedule{}, fmt.Errorf("a rate takes a whole number of %ss from 1 to %d", name, slowestRate/unit)
	case n > 1:
		name += "s"
	}
	return Schedule{text: fmt.Sprintf("rate(%d %s)", n, name), every: time.Duration(n) * unit}, nil
}

// LoadZone reads an IANA time zone's name. An empty one is UTC.
func LoadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(cmp.Or(name, "UTC"))
	if err != nil || name == "Local" {
		return nil, fmt.Errorf("%q is not a time zone such as Europe/Berlin or UTC", name)
	}
	return zone, nil
}

// String is the expression in the spelling that AWS takes.
func (s Schedule) String() string { return s.text }

// IsRate reports whether the schedule goes by an interval. Such a one is first
// due when it is made, and has no use for a time zone.
func (s Schedule) IsRate() bool { return s.every > 0 }

// Next returns the first time after the given one at which the schedule is due,
// or the zero time if there is none. A rate counts from the given time.
func (s Schedule) Next(after time.Time, zone *time.Location) time.Time {
	if s.IsRate() {
		return after.Add(s.every)
	}
	return s.cron.next(after, zone)
}
