package deployment

import (
	"cmp"
	"time"
)

const (
	// DefaultRetentionDays also holds for local runs.
	DefaultRetentionDays = 400
	mostRetentionDays    = 36500
)

// Retention is how long plans and logs outlive their run. c may be nil.
func (c *Config) Retention() time.Duration {
	days := DefaultRetentionDays
	if c != nil {
		days = cmp.Or(c.RetentionDays, c.Cloud.RunDays, days)
	}
	return time.Duration(min(days, mostRetentionDays)) * 24 * time.Hour
}

func (c checker) checkRetention(s section) {
	if c.RetentionDays < 0 || c.RetentionDays > mostRetentionDays {
		s.in("retention_days").refuse("retention_days must be from 1 to %d", mostRetentionDays)
	}
}
