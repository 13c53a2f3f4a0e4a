// A two-motor rover with a bumper, for AVR boards such as the Uno and Mega. Replace sense, act and makeSafe with
// your robot's; safestep_policy.h names each channel and its unit.
#include <EEPROM.h>
#include <avr/wdt.h>
#include <safestep.h>

const uint32_t BAUD = 1000000;  // the daemon's default
static_assert(BAUD >= SAFESTEP_MIN_BAUD, "a UART is too slow for this policy: use a board with native USB");

// Both switches are normally closed to ground, so that a cut wire reads as pressed.
const uint8_t EMERGENCY_STOP_PIN = 2, BUMPER_PIN = 3;
// Pull the enable pin down with a resistor, so that the motors stay off while the board resets.
const uint8_t ENABLE_PIN = 4;
const uint8_t MOTORS = 2, PWM_PINS[MOTORS] = {5, 6}, DIRECTION_PINS[MOTORS] = {7, 8};

bool sense(float observation[], float cost[]) {
  // Set every observation[SAFESTEP_OBSERVATION_...] here. Until you do, the daemon refuses to arm.
  observation[0] = analogRead(A0) * (5.0f / 1023);
  cost[0] = digitalRead(BUMPER_PIN) == HIGH;
  return false;
}

void act(const float action[]) {
  const float low[] = SAFESTEP_ACTION_LOW, high[] = SAFESTEP_ACTION_HIGH;
  for (uint8_t i = 0; i < MOTORS && i < SAFESTEP_ACTIONS; i++) {
    digitalWrite(DIRECTION_PINS[i], action[i] < 0);
    analogWrite(PWM_PINS[i], 255 * fabs(action[i]) / fmax(-low[i], high[i]));
  }
  digitalWrite(ENABLE_PIN, HIGH);
}

void makeSafe() {
  digitalWrite(ENABLE_PIN, LOW);
  for (uint8_t pin : PWM_PINS) analogWrite(pin, 0);
}

size_t writeWithoutWaiting(const uint8_t *bytes, size_t count) {
  const size_t room = Serial.availableForWrite();
  return Serial.write(bytes, count < room ? count : room);
}

uint32_t countBoot() {
  uint32_t boots;
  EEPROM.get(0, boots);
  return EEPROM.put(0, ++boots);
}

safestep_robot robot;

void setup() {
  MCUSR = 0;
  wdt_enable(WDTO_120MS);  // if this sketch hangs, so does safestep's watchdog; then the chip's own resets it
  pinMode(EMERGENCY_STOP_PIN, INPUT_PULLUP);
  pinMode(BUMPER_PIN, INPUT_PULLUP);
  pinMode(ENABLE_PIN, OUTPUT);
  pinMode(LED_BUILTIN, OUTPUT);
  for (uint8_t pin : DIRECTION_PINS) pinMode(pin, OUTPUT);
  Serial.begin(BAUD);

  robot.micros = []() -> uint32_t { return micros(); };
  robot.read = [] { return Serial.read(); };
  robot.write = writeWithoutWaiting;
  robot.emergency_stop = [] { return digitalRead(EMERGENCY_STOP_PIN) == HIGH; };
  robot.sense = sense;
  robot.act = act;
  robot.make_safe = makeSafe;
  robot.measured_costs = 1 << 0;
  robot.marks_episodes = false;
  robot.baud = BAUD;
  safestep_begin(&robot, countBoot());
}

void loop() {
  safestep_poll();
  digitalWrite(LED_BUILTIN, safestep_armed());
  wdt_reset();
}
