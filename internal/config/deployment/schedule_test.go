package deployment

import (
	"strings"
	"testing"
	"time"
)

func TestNext(t *testing.T) {
	const layout = "2006-01-02 15:04"
	// Each row has a start and the times that follow it, all in UTC.
	for _, c := range []struct{ expression, zone, times string }{
		{"rate(90 minutes)", "", "2026-01-01 00:07, 2026-01-01 01:37, 2026-01-01 03:07"},
		{"rate(1 day)", "America/Los_Angeles", "2026-03-07 20:00, 2026-03-08 20:00"},
		{"cron(1/25 * * * ? *)", "", "2026-01-01 00:01, 2026-01-01 00:26, 2026-01-01 00:51, 2026-01-01 01:01"},
		{"cron(0 22-1 ? * MON-FRI *)", "", "2026-01-02 01:00, 2026-01-02 22:00, 2026-01-02 23:00, 2026-01-05 00:00"},
		{"cron(0 8-17/4,20 * * ? *)", "", "2026-01-01 12:00, 2026-01-01 16:00, 2026-01-01 20:00, 2026-01-02 08:00"},
		{"cron(0 0 ? * 1 *)", "", "2026-01-01 00:00, 2026-01-04 00:00"},
		{"cron(0 0 ? * L *)", "", "2026-01-01 00:00, 2026-01-03 00:00, 2026-01-10 00:00"},
		{"cron(0 0 L * ? *)", "", "2028-01-31 00:00, 2028-02-29 00:00, 2028-03-31 00:00, 2028-04-30 00:00"},
		{"cron(0 0 LW * ? *)", "", "2026-01-01 00:00, 2026-01-30 00:00, 2026-02-27 00:00, 2026-03-31 00:00, 2026-04-30 00:00, 2026-05-29 00:00"},
		{"cron(0 0 1W FEB,AUG ? *)", "", "2026-01-01 00:00, 2026-02-02 00:00, 2026-08-03 00:00"},
		{"cron(0 0 31W * ? *)", "", "2026-01-01 00:00, 2026-01-30 00:00, 2026-03-31 00:00, 2026-05-29 00:00"},
		{"cron(0 0 ? * 3#2 *)", "", "2026-01-01 00:00, 2026-01-13 00:00, 2026-02-10 00:00"},
		{"cron(0 0 ? * FRI#5 *)", "", "2026-01-01 00:00, 2026-01-30 00:00, 2026-05-29 00:00"},
		{"cron(15 10 ? * 6L 2022-2023)", "", "2023-11-01 00:00, 2023-11-24 10:15, 2023-12-29 10:15, 0001-01-01 00:00"},
		{"cron(0 0 29 2 ? *)", "", "2096-03-01 00:00, 2104-02-29 00:00"},
		{"cron(0 1 1 * ? *)", "Asia/Kolkata", "2026-01-15 00:00, 2026-01-31 19:30"},
		// A time that the clocks skip is left out, and one that they repeat comes once.
		{"cron(30 2 * * ? *)", "America/Los_Angeles", "2026-03-07 10:30, 2026-03-09 09:30"},
		{"cron(30 1 * * ? *)", "America/Los_Angeles", "2026-10-31 08:30, 2026-11-01 08:30, 2026-11-02 09:30"},
		{"cron(30 2 * * ? *)", "Europe/Berlin", "2026-10-24 00:30, 2026-10-25 00:30, 2026-10-26 01:30"},
	} {
		s, err := ParseSchedule(c.expression)
		zone, zoneErr := LoadZone(c.zone)
		if err != nil || zoneErr != nil {
			t.Fatalf("%s: %v, %v", c.expression, err, zoneErr)
		}
		times := strings.Split(c.times, ", ")
		at, _ := time.Parse(layout, times[0])
		for _, want := range times[1:] {
			if at = s.Next(at, zone); at.UTC().Format(layout) != want {
				t.Errorf("%s in %s: %s, want %s", c.expression, zone, at.UTC().Format(layout), want)
			}
		}
	}
}

func TestSpellingIsMadeRegular(t *testing.T) {
	for typed, want := range map[string]string{
		" Rate( 1  Hours ) ": "rate(1 hour)", "rate(05 minute)": "rate(5 minutes)", "cron (0\t6 ? jan  mon-fri *)": "cron(0 6 ? JAN MON-FRI *)",
	} {
		if s, err := ParseSchedule(typed); err != nil || s.String() != want {
			t.Errorf("%q: %s, %v", typed, s, err)
		}
	}
}

func TestFaultsSayWhatToWrite(t *testing.T) {
	for expression, want := range map[string]string{
		"0 6 * * *":               "write cron(0 6 * * ? *)",
		"cron(*/15 6 * * 1-5)":    "write cron(*/15 6 ? * MON-FRI *)",
		"0 6 * * 0,2-6/2":         "write cron(0 6 ? * SUN,TUE-SAT/2 *)",
		"0 6 1 * 1":               "cannot take both",
		"0 99 * * *":              "five fields",
		"0 6 * * ? *":             "write it as cron(0 6 * * ? *)",
		"@daily":                  "write rate(6 hours)",
		"at(2030-01-01T00:00:00)": "only once",
		"cron(0 6 ? * MON":        "put it in quotes",
		"cron(0 0 6 * * ? *)":     "this has 7",
		"cron(0 6 * * * *)":       "exactly one",
		"cron(0 6 ? * ? *)":       "exactly one",
		"cron(60 6 * * ? *)":      `the minute cannot be "60": use 0 to 59`,
		"cron(0 6 ? * 0 *)":       "which are SUN to SAT",
		"cron(0/0 6 * * ? *)":     "the step",
		"cron(0, 6 * * ? *)":      `the minute cannot be ""`,
		"cron(0 6 1,L * ? *)":     "stand alone",
		"cron(0 6 1-5W * ? *)":    "W follows one day",
		"cron(0 6 ? * 3#1,6#3 *)": "stands alone",
		"cron(0 6 ? * 3#6 *)":     "from 1 to 5",
		"cron(0 6 30 FEB ? *)":    "no date",
		"cron(0 6 * * ? 2200)":    "1970 to 2199",
		"cron(0 6 * * ? 2031-30)": "1970 to 2199",
		"rate(0 hours)":           "whole number",
		"rate(1.5 hours)":         "whole number",
		"rate(999999999 days)":    "from 1 to 3650",
		"rate(30 seconds)":        "minutes, hours or days",
		"rate(6h)":                "a number and a unit",
	} {
		if _, err := ParseSchedule(expression); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", expression, err, want)
		}
	}
}
