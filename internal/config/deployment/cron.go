package deployment

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const lastYear = 2199

// cronField is one of an expression's six.
type cronField struct {
	name      string
	low, high int
	// words name the values from low up.
	words string
}

var (
	minuteField  = cronField{name: "minute", high: 59}
	hourField    = cronField{name: "hour", high: 23}
	dayField     = cronField{name: "day of the month", low: 1, high: 31}
	monthField   = cronField{name: "month", low: 1, high: 12, words: "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"}
	weekdayField = cronField{name: "day of the week", low: 1, high: 7, words: "SUN MON TUE WED THU FRI SAT"}
	yearField    = cronField{name: "year", low: 1970, high: lastYear}
)

// cron has each field's values in order.
type cron struct {
	minutes, hours, months, years []int
	// on takes a date as its midnight in UTC.
	on func(date time.Time) bool
}

func parseCron(fields []string) (*cron, error) {
	if len(fields) != 6 {
		return nil, fmt.Errorf("cron takes six fields (minute, hour, day of the month, month, day of the week, year), and this has %d", len(fields))
	}
	fields = strings.Fields(strings.ToUpper(strings.Join(fields, " ")))
	var c cron
	var faults [5]error
	c.minutes, faults[0] = minuteField.list(fields[0])
	c.hours, faults[1] = hourField.list(fields[1])
	switch ofMonth, ofWeek := fields[2], fields[4]; {
	case (ofMonth == "?") == (ofWeek == "?"):
		faults[2] = errors.New("exactly one of the day of the month and the day of the week must be ?, as in cron(0 6 * * ? *) or cron(0 6 ? * MON-FRI *)")
	case ofWeek == "?":
		c.on, faults[2] = daysOfMonth(ofMonth)
	default:
		c.on, faults[2] = daysOfWeek(ofWeek)
	}
	c.months, faults[3] = monthField.list(fields[3])
	c.years, faults[4] = yearField.list(fields[5])
	if err := cmp.Or(faults[:]...); err != nil {
		return nil, err
	}
	if c.next(time.Unix(-1, 0), time.UTC).IsZero() {
		return nil, errors.New("no date has that day, month and year")
	}
	return &c, nil
}

func (f cronField) value(text string) (int, error) {
	words := strings.Fields(f.words)
	if i := slices.Index(words, text); i >= 0 {
		return f.low + i, nil
	}
	if n, err := strconv.ParseUint(text, 10, 16); err == nil && int(n) >= f.low && int(n) <= f.high {
		return int(n), nil
	}
	use := fmt.Sprintf("%d to %d", f.low, f.high)
	if len(words) > 0 {
		use += fmt.Sprintf(", which are %s to %s", words[0], words[len(words)-1])
	}
	return 0, fmt.Errorf("the %s cannot be %q: use %s", f.name, text, use)
}

// list reads values, ranges and steps, with commas between them.
func (f cronField) list(text string) (values []int, err error) {
	size := f.high - f.low + 1
	for item := range strings.SplitSeq(text, ",") {
		span, stepText, stepped := strings.Cut(item, "/")
		first, last, step := f.low, f.high, uint64(1)
		if stepped {
			if step, err = strconv.ParseUint(stepText, 10, 16); err != nil || step == 0 || int(step) > f.high {
				return nil, fmt.Errorf("the step in the %s, %q, must be from 1 to %d", f.name, item, f.high)
			}
		}
		if from, to, ranged := strings.Cut(span, "-"); span != "*" {
			if first, err = f.value(from); err == nil && ranged {
				last, err = f.value(to)
			} else if !stepped {
				last = first
			}
		}
		if err != nil {
			return nil, err
		} else if last < first && f == yearField {
			return nil, fmt.Errorf("the years %s run backwards", span)
		}
		// A range may wrap, as the hours 20-2 do.
		for n := 0; n <= (last-first+size)%size; n += int(step) {
			values = append(values, f.low+(first-f.low+n)%size)
		}
	}
	slices.Sort(values)
	return slices.Compact(values), nil
}

func daysIn(date time.Time) int { return date.AddDate(0, 1, -date.Day()).Day() }

func weekday(date time.Time) int { return int(date.Weekday()) + 1 }

func daysOfMonth(text string) (func(time.Time) bool, error) {
	target, nearest := strings.CutSuffix(text, "W")
	if target != "L" && !nearest {
		days, err := dayField.list(text)
		if err != nil && strings.ContainsAny(text, "LW") {
			err = fmt.Errorf("the day of the month cannot be %q: L, LW and a day such as 15W each stand alone", text)
		}
		return func(date time.Time) bool { return slices.Contains(days, date.Day()) }, err
	}
	wanted := daysIn
	if target != "L" {
		n, err := dayField.value(target)
		if err != nil {
			return nil, fmt.Errorf("a W follows one day, as in 15W: %w", err)
		}
		wanted = func(time.Time) int { return n }
	}
	return func(date time.Time) bool {
		n := wanted(date)
		if nearest && n <= daysIn(date) {
			n = nearestWeekday(date.AddDate(0, 0, n-date.Day()))
		}
		return date.Day() == n
	}, nil
}

// nearestWeekday never leaves the month.
func nearestWeekday(date time.Time) int {
	switch n, on := date.Day(), date.Weekday(); {
	case on == time.Saturday && n == 1:
		return 3
	case on == time.Saturday:
		return n - 1
	case on == time.Sunday && n == daysIn(date):
		return n - 2
	case on == time.Sunday:
		return n + 1
	default:
		return n
	}
}

func daysOfWeek(text string) (func(time.Time) bool, error) {
	if strings.ContainsAny(text, "#L") && strings.ContainsAny(text, ",-/") {
		return nil, fmt.Errorf("the day of the week cannot be %q: a day such as 3#2 or 6L stands alone", text)
	}
	if name, nth, ok := strings.Cut(text, "#"); ok {
		on, err := weekdayField.value(name)
		week := slices.Index([]string{"1", "2", "3", "4", "5"}, nth)
		if err == nil && week < 0 {
			err = fmt.Errorf("the number after # in %q must be from 1 to 5", text)
		}
		return func(date time.Time) bool { return weekday(date) == on && (date.Day()-1)/7 == week }, err
	}
	if text == "L" {
		text = "SAT"
	} else if name, last := strings.CutSuffix(text, "L"); last {
		on, err := weekdayField.value(name)
		return func(date time.Time) bool { return weekday(date) == on && date.Day()+7 > daysIn(date) }, err
	}
	days, err := weekdayField.list(text)
	return func(date time.Time) bool { return slices.Contains(days, weekday(date)) }, err
}

func (c *cron) next(after time.Time, zone *time.Location) time.Time {
	y, m, d := after.In(zone).Date()
	for date := time.Date(y, m, d, 0, 0, 0, 0, time.UTC); date.Year() <= lastYear; date = date.Add(day) {
		if !slices.Contains(c.months, int(date.Month())) || !slices.Contains(c.years, date.Year()) || !c.on(date) {
			continue
		}
		for _, hour := range c.hours {
			for _, minute := range c.minutes {
				if at, ok := instant(date.Add(time.Duration(hour*60+minute)*time.Minute), zone); ok && at.After(after) {
					return at
				}
			}
		}
	}
	return time.Time{}
}

// instant is when a zone's clocks first show a time, which is given as if in UTC.
// As on AWS, a time that they skip never comes, and one that they repeat comes once.
func instant(wall time.Time, zone *time.Location) (time.Time, bool) {
	for _, near := range []time.Duration{-day, day} {
		_, offset := wall.Add(near).In(zone).Zone()
		at := wall.Add(-time.Duration(offset) * time.Second)
		if _, then := at.In(zone).Zone(); then == offset {
			return at, true
		}
	}
	return time.Time{}, false
}

// fiveFields gives the six-field form of a Unix expression, where it has one.
func fiveFields(fields []string) error {
	const fault = "this is Unix cron, with five fields: Scheduler's has a year too, a ? for one of the two days, and 1 for Sunday"
	six := append(slices.Clone(fields), "*")
	switch {
	case six[4] == "*" || six[4] == "?":
		six[4] = "?"
	case six[2] == "*" || six[2] == "?":
		six[2], six[4] = "?", namedWeekdays(six[4])
	default:
		return errors.New(fault + ", and cannot take both a day of the month and a day of the week")
	}
	if _, err := parseCron(six); err != nil {
		return fmt.Errorf("%s, as in cron(0 6 ? * MON-FRI *)", fault)
	}
	return fmt.Errorf("%s: write cron(%s)", fault, strings.Join(six, " "))
}

// namedWeekdays spells out Unix's numbers, which are one less than Scheduler's.
func namedWeekdays(text string) string {
	const names = "SUN MON TUE WED THU FRI SAT SUN"
	var out strings.Builder
	count := false
	for _, r := range strings.ReplaceAll(text, "0-7", "0-6") {
		if count = r == '/' || r == '#' || count && r != ','; !count && r >= '0' && r <= '7' {
			out.WriteString(strings.Fields(names)[r-'0'])
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
