package deployment

import (
	"testing"
	"time"
)

func FuzzAScheduleMovesForward(f *testing.F) {
	for _, seed := range []string{"rate(6 hours)", "cron(0/15 2 L * ? *)", "cron(30 2 ? JAN-MAR 6#3 2026-2030)", "cron(0 0 15W * ? *)", "cron(0 22-2 ? * 6L *)", "0 6 * * 1"} {
		f.Add(seed, uint32(1774746000))
	}
	zone, err := LoadZone("Europe/Berlin")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, expression string, seconds uint32) {
		s, err := ParseSchedule(expression)
		if err != nil {
			return
		}
		now := time.Unix(int64(seconds), 0)
		next := s.Next(now, zone)
		if !next.IsZero() && !next.After(now) {
			t.Errorf("after %s comes %s", now, next)
		}
		if again, err := ParseSchedule(s.String()); err != nil || !again.Next(now, zone).Equal(next) {
			t.Errorf("its own spelling, %s, means something else: %v", s, err)
		}
	})
}
