// Package forges tests the daily loop of the built stepform binary against
// fake forges that serve real Git, with a real engine.
package forges
