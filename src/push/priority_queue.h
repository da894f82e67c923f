/* Lets jobs start only while none of a higher priority is waiting or under way. The caller
 * keeps threads apart. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct floe_roster floe_roster;

/* `start` may be called by any of the functions below, and must not call them. */
floe_roster *floe_roster_new(void (*start)(void *job));
void floe_roster_free(floe_roster *roster);

void floe_roster_enter(floe_roster *roster, int64_t priority, void *job);
/* A job that was entered with this priority has ended. */
void floe_roster_leave(floe_roster *roster, int64_t priority);

/* Nothing starts until each hold is released, as more jobs are about to be entered. */
void floe_roster_hold(floe_roster *roster);
void floe_roster_release(floe_roster *roster);
