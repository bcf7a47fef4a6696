// Package awsconfig loads the AWS SDK's configuration on first use, so that a
// deployment which needs nothing from AWS never looks for credentials.
package awsconfig

import (
	"context"
	"fmt"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
)

// Lazy is the process's default configuration. Its zero value is ready to use.
type Lazy struct {
	mu     sync.Mutex
	loaded *aws.Config
}

// Get returns the configuration. A failure is not remembered.
func (l *Lazy) Get(ctx context.Context) (aws.Config, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loaded == nil {
		cfg, err := config.LoadDefaultConfig(ctx)
		if err != nil {
			return aws.Config{}, fmt.Errorf("loading the AWS configuration: %w", err)
		}
		l.loaded = &cfg
	}
	return *l.loaded, nil
}

// ForSTS is Get with a region even when none is configured: every region's STS
// gives the same answers.
func (l *Lazy) ForSTS(ctx context.Context) (aws.Config, error) {
	cfg, err := l.Get(ctx)
	if cfg.Region == "" || cfg.Region == "aws-global" {
		cfg.Region = "us-east-1"
	}
	return cfg, err
}
